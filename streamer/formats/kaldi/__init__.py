"""Kaldi archives (ark) and the script files (scp) that point into them."""
