"""The errors and the warning that users see, and helpers for wording them."""

import difflib
import os
import sys
import warnings
from collections.abc import Collection, Iterable
from itertools import islice
from types import FrameType

_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep


class StreamerError(Exception):
    """The base of every error that this library raises."""


class ConfigError(StreamerError, ValueError):
    """An option is wrong, or doesn't suit the data."""


class DataError(StreamerError, ValueError):
    """A file or an array can't be used as it is."""


class DeviceError(StreamerError):
    """The device is missing or out of memory."""


class DataWarning(UserWarning):
    """Some of the data was left out."""


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn at the line of the user's code that led here."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def examples(names: Collection[object], most: int = 3) -> str:
    """The first few of many names, quoted so that control codes stay inert."""
    shown = ", ".join(repr(name) for name in islice(names, most))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append that proposes the nearest known name, or nothing."""
    nearest = difflib.get_close_matches(name.lower(), list(islice(known, 10_000)), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def too_new(subject: str, version: object, newest: int) -> str:
    return f"{subject} has format version {version}, but this release reads up to {newest}. Upgrade streamer."


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}{ending}"


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} TiB"
