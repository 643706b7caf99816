"""Files at URLs, through fsspec, which also takes their credentials and endpoints from its own configuration."""

import glob
import posixpath
import re
import sys
import time
import zlib
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, TypeVar
from zipfile import BadZipFile

from streamer.errors import DataError
from streamer.io import web

Result = TypeVar("Result")

ATTEMPTS = 5
FIRST_PAUSE_SECONDS = 0.1
# Of those that a server asks for.
LONGEST_PAUSE_SECONDS = 30

_SCHEME = re.compile(r"(?:[a-z][\w+.-]+::)*[a-z][\w+.-]+://", re.IGNORECASE)
# What each kind of storage calls the details that change with a file's content.
_VERSION_DETAILS = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "last_modified", "mtime", "created")


class MissingError(DataError):
    """Nothing lies at a URL, or a web server refuses it, as many do what they don't have."""


class OutageError(DataError):
    """The storage kept failing. That says nothing about the file, so its sequences are never skipped."""


def is_url(path: str) -> bool:
    return "://" in path and bool(_SCHEME.match(path))


def innermost(url: str) -> tuple[str, str, str]:
    """The parts of a chain such as `simplecache::` `zip://a.npy` `::s3://bucket/all.zip`."""
    parts = re.fullmatch(r"((?:\w+::)*)(.*?)((?:::\w+:.*)?)", url, re.DOTALL)
    assert parts is not None
    return parts[1], parts[2], parts[3]


def normalised(url: str) -> str:
    """Without `.` and `..`, which object stores take literally."""
    address, query = web.split_query(url)
    scheme, _, rest = address.partition("://")
    return url if "://" in rest or not rest else f"{scheme}://{posixpath.normpath(rest)}{query}"


def _file_system(url: str) -> tuple[Any, str]:
    import fsspec

    chain, link, last = url.rpartition("::") if not web.is_web(url) else ("", "", url)
    last, options = web.for_fsspec(last) if web.is_web(last) else (last, {})
    system, path = fsspec.core.url_to_fs(chain + link + last, **options)
    return system, path


def _attempt(url: str, action: Callable[[Any, str], Result]) -> Result:
    for attempt in range(1, ATTEMPTS + 1):
        try:
            return action(*_file_system(url))
        except Exception as error:  # each storage's client has errors of its own
            # The HTTP file system reports every failure to find a size as a missing file, with that as the cause.
            is_disguised = isinstance(error, FileNotFoundError) and isinstance(error.__cause__, _web_errors())
            failure = error.__cause__ if is_disguised and error.__cause__ else error
            _raise_if_final(url, failure)
        if attempt < ATTEMPTS:
            time.sleep(_asked_pause(failure) or FIRST_PAUSE_SECONDS * 2 ** (attempt - 1))
    cause = _web_answer(failure) or f"{type(failure).__name__}: {failure}"
    raise OutageError(f"can't read {url} after {ATTEMPTS} attempts: {cause}")


def _raise_if_final(url: str, error: Any) -> None:
    """For a failure that another attempt would meet too."""
    code = error.status if _web_answer(error) else 0
    if isinstance(error, FileNotFoundError) or code == HTTPStatus.NOT_FOUND:
        raise MissingError(f"{url} does not exist") from None
    if 400 <= code < 500 and code not in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
        hint = ". If the URL is signed, it may have expired" if web.split_query(url)[1] else ""
        raise MissingError(f"can't read {url}: {_web_answer(error)}{hint}") from None
    if isinstance(error, ImportError):
        raise DataError(f"can't read {url}: {error}. URLs need streamer's extra `remote`") from None
    if isinstance(error, PermissionError | IsADirectoryError | NotImplementedError | ValueError | BadZipFile):
        raise DataError(f"can't read {url}: {error!r}") from None


def _web_errors() -> tuple[type[BaseException], ...]:
    aiohttp = sys.modules.get("aiohttp")
    return (ConnectionError, TimeoutError, *([aiohttp.ClientError] if aiohttp else []))


def _web_answer(error: Any) -> str | None:
    aiohttp = sys.modules.get("aiohttp")
    is_answer = aiohttp and isinstance(error, aiohttp.ClientResponseError)
    return f"the server answered {error.status} {error.message}" if is_answer else None


def _asked_pause(error: BaseException) -> int:
    seconds = (getattr(error, "headers", None) or {}).get("Retry-After", "")
    return min(int(seconds), LONGEST_PAUSE_SECONDS) if seconds.isdecimal() else 0


def _details(url: str) -> dict[str, Any]:
    def fresh(system: Any, path: str) -> dict[str, Any]:
        system.invalidate_cache(path)
        return dict(system.info(path))

    details = _attempt(url, fresh)
    return details | {"type": "directory"} if web.is_web(url) and web.is_folder(details) else details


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
    if web.is_web(url):
        return _find_on_web(url)
    if is_file(url):
        return [url], False
    caches, inner, containers = innermost(url)
    is_folder = not glob.has_magic(inner)

    def listing(system: Any, path: str) -> list[str]:
        found = system.ls(path, detail=True) if is_folder else system.glob(path, detail=True).values()
        # Consoles leave an empty object for a folder, whose name ends in a slash.
        names = sorted(item["name"] for item in found if item["type"] != "directory" and item["name"][-1] != "/")
        return [caches + getattr(system, "fs", system).unstrip_protocol(name) + containers for name in names]

    if not (files := _attempt(url, listing)):
        raise DataError(f"no file matches {url}.")
    return files, is_folder and not containers


def _find_on_web(url: str) -> tuple[list[str], bool]:
    def list_folder(folder: str) -> list[str]:
        return web.entries(folder, _attempt(folder, lambda system, path: system.cat_file(path)))

    if web.is_glob(url) and not is_file(url):
        if not (files := web.matching(url, list_folder)):
            raise DataError(f"no file matches {url}.")
        return files, False
    if _details(url)["type"] != "directory":
        return [url], False
    if web.split_query(url)[1]:
        raise DataError(f"{url} is a folder, and its query wouldn't hold for its files. Name each file's URL.")
    if not (files := [entry for entry in list_folder(url.rstrip("/") + "/") if not entry.endswith("/")]):
        raise DataError(f"{url} is a folder, but its server lists no files in it. Name the files' URLs.")
    return files, True
