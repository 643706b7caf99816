"""The libraries that only some formats need."""

import importlib
from typing import Any

from streamer.errors import DataError


def import_extra(module: str, extra: str, subject: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DataError(
            f"{subject} needs {module.partition('.')[0]} ({error}). "
            f'Install streamer\'s extra `{extra}`: pip install ".[{extra}]"'
        ) from None
