"""Writes files so that a crash or a full disk never leaves half of one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from streamer.errors import DataError


@contextmanager
def replacing(path: str | os.PathLike[str], overwrite: bool = True) -> Iterator[BinaryIO]:
    """A temporary file beside `path`, which takes its place if the block succeeds."""
    path = os.path.realpath(path)
    temporary = f"{path}.{secrets.token_hex(4)}.partial"
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not overwrite and os.path.lexists(path):
            raise DataError(f"{path} has appeared meanwhile, and is left as it is.")
        os.replace(temporary, path)
    except OSError as error:
        raise DataError(f"can't write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            os.remove(temporary)
