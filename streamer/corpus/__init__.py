"""What is on disk: frames joined to their labels and speakers."""

from streamer.corpus.contents import Contents
from streamer.corpus.corpus import Corpus
from streamer.corpus.ledger import Ledger

__all__ = ["Contents", "Corpus", "Ledger"]
