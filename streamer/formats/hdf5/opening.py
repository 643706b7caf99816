"""Opens files with h5py, and turns its errors into ours."""

import errno
import importlib
import logging
from contextlib import suppress
from functools import cache, partial
from typing import Any

from streamer.formats import records
from streamer.io.files import File, FileSession

# Is told each file's path before the library gets it, since damage can make the library loop for ever.
opened_files = logging.getLogger("streamer.hdf5")

reporting = partial(
    records.reporting, errors=(OSError, LookupError, RuntimeError, TypeError, ValueError, OverflowError)
)


@cache
def _register_filters() -> None:
    with suppress(ImportError):
        importlib.import_module("hdf5plugin")


def open_root(session: FileSession, file: File) -> Any:
    """It stays open until the session moves to another file."""
    return session.keep(file, "hdf5", None, lambda: _open(session, file))


def _open(session: FileSession, file: File) -> Any:
    import h5py  # slow to import, and most corpora don't need it

    _register_filters()
    opened_files.debug("reading %s", file.path)
    if not file.is_plain:
        return h5py.File(session.stream(file), "r")
    try:
        return h5py.File(file.path, "r")
    except OSError as error:
        # Some network file systems have no locks. A lock that a writer holds is respected.
        if error.errno == errno.EAGAIN or not any(sign in str(error) for sign in ("to lock", "locking flag")):
            raise
    return h5py.File(file.path, "r", locking=False)
