"""Option names, defaults and help, shared by Python calls, YAML files and the command line."""

from streamer.config.corpus_options import CorpusOptions
from streamer.config.job import Job, like_chain, read_job
from streamer.config.loader_options import LoaderOptions
from streamer.config.options import StoreOptions
from streamer.config.outputs import OutputOptions
from streamer.config.transforms import Deltas, Normalize, Transform
from streamer.config.validation import takes_options

__all__ = [
    "CorpusOptions",
    "Deltas",
    "Job",
    "LoaderOptions",
    "Normalize",
    "OutputOptions",
    "StoreOptions",
    "Transform",
    "like_chain",
    "read_job",
    "takes_options",
]
