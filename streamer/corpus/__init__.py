"""What is on disk: frames joined to their labels and speakers."""

from streamer.corpus.contents import Contents
from streamer.corpus.corpus import Corpus
from streamer.corpus.fault_log import FaultLog

__all__ = ["Contents", "Corpus", "FaultLog"]
