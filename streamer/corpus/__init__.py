"""Sequences and their tracks: joining, checking and subsets."""

from streamer.corpus.contents import Contents
from streamer.corpus.corpus import BaseCorpus
from streamer.corpus.fault_log import FaultLog
from streamer.corpus.tracks import FileTrack, HostTrack, Track

__all__ = ["BaseCorpus", "Contents", "FaultLog", "FileTrack", "HostTrack", "Track"]
