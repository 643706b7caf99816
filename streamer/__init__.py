"""Shuffled context-window minibatches from frame files, on fused GPU and CPU kernels."""

from importlib import import_module
from types import ModuleType

from streamer.corpus import Corpus
from streamer.errors import ConfigError, DataError, DataWarning, DeviceError, StreamerError
from streamer.loader import Loader, average_predictions
from streamer.scores import write_scores
from streamer.service import attach
from streamer.store import Statistics, Store

__version__ = "0.1.0"

__all__ = [
    "ConfigError",
    "Corpus",
    "DataError",
    "DataWarning",
    "DeviceError",
    "Loader",
    "Statistics",
    "Store",
    "StreamerError",
    "attach",
    "average_predictions",
    "write_scores",
]


def __getattr__(name: str) -> ModuleType:
    """`streamer.engine` is imported when it is first used."""
    if name != "engine":
        raise AttributeError(f"module 'streamer' has no attribute {name!r}")
    return import_module("streamer.engine")
