"""Shuffled minibatches from sequence data, made by fused GPU and CPU kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamer.errors import ConfigError, DataError, DataWarning, DeviceError, StreamerError

if TYPE_CHECKING:
    from streamer.cli.pack import pack
    from streamer.formats.scores import write_scores
    from streamer.loader import Loader, average_predictions
    from streamer.service import attach
    from streamer.store import Corpus, Store
    from streamer.transforms import Statistics

__version__ = "0.2.0"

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
    "pack",
    "write_scores",
]

# Each is imported when it is first used, so that the command line can handle Ctrl-C before that.
_HOMES = {
    "Corpus": "store",
    "Loader": "loader",
    "Statistics": "transforms",
    "Store": "store",
    "attach": "service",
    "average_predictions": "loader",
    "pack": "cli.pack",
    "write_scores": "formats.scores",
}


def __getattr__(name: str) -> Any:
    if name in ("engine", "formats"):
        return import_module(f"streamer.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'streamer' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"streamer.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
