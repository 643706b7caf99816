"""Files at URLs, through fsspec, which also takes their credentials and endpoints from its own configuration."""

import glob
import posixpath
import re
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

from streamer.errors import DataError

Result = TypeVar("Result")

ATTEMPTS = 5
FIRST_PAUSE_SECONDS = 0.1

_SCHEME = re.compile(r"(?:[a-z][\w+.-]+::)*[a-z][\w+.-]+://", re.IGNORECASE)
# What each kind of storage calls the details that change with a file's content.
_VERSION_DETAILS = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "last_modified", "mtime", "created")


class MissingError(DataError):
    """Nothing lies at a URL."""


def is_url(path: str) -> bool:
    return "://" in path and bool(_SCHEME.match(path))


def innermost(url: str) -> tuple[str, str, str]:
    """The parts of a chain such as `simplecache::` `zip://a.npy` `::s3://bucket/all.zip`."""
    parts = re.fullmatch(r"((?:\w+::)*)(.*?)((?:::\w+:.*)?)", url, re.DOTALL)
    assert parts is not None
    return parts[1], parts[2], parts[3]


def normalised(url: str) -> str:
    """Without `.` and `..`, which object stores take literally."""
    scheme, _, rest = url.partition("://")
    return url if "://" in rest or not rest else f"{scheme}://{posixpath.normpath(rest)}"


def _attempt(url: str, action: Callable[[Any, str], Result]) -> Result:
    try:
        import fsspec

        system, path = fsspec.core.url_to_fs(url)
    except ImportError as error:
        raise DataError(f"can't read {url}: {error}. URLs need streamer's extra `remote`") from None
    except Exception as error:
        raise DataError(f"can't read {url}: {error}") from None
    for attempt in range(ATTEMPTS):
        try:
            return action(system, path)
        except (PermissionError, IsADirectoryError, NotImplementedError) as error:
            raise DataError(f"can't read {url}: {error!r}") from None
        except Exception as error:  # each storage's client has errors of its own
            # The HTTP file system reports a broken connection as a missing file, with that as the cause.
            if isinstance(error, FileNotFoundError) and not isinstance(error.__cause__, _connection_errors()):
                raise MissingError(f"{url} does not exist") from None
            failure = error.__cause__ if isinstance(error, FileNotFoundError) else error
        time.sleep(FIRST_PAUSE_SECONDS * 2**attempt * (attempt + 1 < ATTEMPTS))
    raise DataError(f"can't read {url} after {ATTEMPTS} attempts: {type(failure).__name__}: {failure}")


def _connection_errors() -> tuple[type[BaseException], ...]:
    aiohttp = sys.modules.get("aiohttp")
    return (ConnectionError, TimeoutError, *([aiohttp.ClientConnectionError] if aiohttp else []))


def _details(url: str) -> dict[str, Any]:
    def fresh(system: Any, path: str) -> dict[str, Any]:
        system.invalidate_cache(path)
        return dict(system.info(path))

    return _attempt(url, fresh)


def status(url: str) -> tuple[int, int]:
    """The size, and a number that changes when the content does."""
    details = _details(url)
    if details["type"] == "directory" or details.get("size") is None:
        raise DataError(f"{url} is a folder, or its server doesn't tell its size, so it can't be read by ranges")
    version = next((details[name] for name in _VERSION_DETAILS if details.get(name)), None)
    return int(details["size"]), zlib.crc32(str(version).encode())


def is_file(url: str) -> bool:
    try:
        return bool(_details(url)["type"] != "directory")
    except MissingError:
        return False


def read(url: str, offset: int, size: int) -> bytes:
    def whole_range(system: Any, path: str) -> bytes:
        data: bytes = system.cat_file(path, start=offset, end=offset + size)
        if len(data) > size:
            raise NotImplementedError("the server doesn't serve byte ranges")
        if len(data) < size:
            raise EOFError(f"expected {size:,} bytes at byte {offset:,}, got {len(data):,}. Is the file truncated?")
        return data

    return _attempt(url, whole_range) if size else b""


def find(url: str) -> tuple[list[str], bool]:
    """The sorted files that a URL names, and whether they are the contents of a folder."""
    if is_file(url):
        return [url], False
    caches, inner, containers = innermost(url)
    is_folder = not glob.has_magic(inner)

    def listing(system: Any, path: str) -> list[str]:
        found = system.ls(path, detail=True) if is_folder else system.glob(path, detail=True).values()
        names = sorted(item["name"] for item in found if item["type"] != "directory")
        return [caches + getattr(system, "fs", system).unstrip_protocol(name) + containers for name in names]

    if not (files := _attempt(url, listing)):
        raise DataError(f"no file matches {url}.")
    return files, is_folder and not containers
