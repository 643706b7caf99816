"""Option names, defaults and help, shared by Python calls, YAML files and the command line."""

from streamer.config.corpus_options import CorpusOptions
from streamer.config.job import Job, like_chain, read_job
from streamer.config.options import LoaderOptions, StoreOptions
from streamer.config.transforms import Deltas, Normalize, Transform
from streamer.config.validation import takes_options

__all__ = [
    "CorpusOptions",
    "Deltas",
    "Job",
    "LoaderOptions",
    "Normalize",
    "StoreOptions",
    "Transform",
    "like_chain",
    "read_job",
    "takes_options",
]
