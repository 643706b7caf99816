"""HTK's parameter files, its lists of them, and its label files."""
