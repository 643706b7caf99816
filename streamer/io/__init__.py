"""Bytes: local files, URLs, gzip, temporary files, and noticing that a file has changed."""
