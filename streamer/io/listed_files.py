"""The files that another file names, as the lines of an scp and the links of an HDF5 file do."""

import os

from streamer.errors import DataError
from streamer.io.files import File, FileSession
from streamer.io.locations import absolute, folder_of, joined
from streamer.io.remote import is_url


class ListedFiles:
    """Finds and opens the files that `listing` names, each only once."""

    def __init__(self, session: FileSession, listing: File) -> None:
        self._session, self._folder = session, folder_of(listing.path)
        self._files: dict[str, File] = {}
        self._exists: dict[str, bool] = {}
        self._moved: dict[str, str] = {}

    def open(self, path: str) -> File:
        if path not in self._files:
            self._files[path] = self._session.open(self._resolve(path))[0]
        return self._files[path]

    def exists(self, path: str) -> bool:
        if path not in self._exists:
            self._exists[path] = any(map(self._session.is_file, self._candidates(path)))
        return self._exists[path]

    def _candidates(self, path: str) -> list[str]:
        spellings = (path, _portable(path))
        return list(dict.fromkeys(absolute(each, folder) for each in spellings for folder in (self._folder, "")))

    def _resolve(self, path: str) -> str:
        candidates = self._candidates(path)
        for candidate in candidates:
            if self._session.is_file(candidate):
                return candidate
        portable = os.path.normpath(_portable(path))
        moved = joined(self._folder, os.path.basename(portable))
        if not self._session.is_file(moved):
            if is_url(path):
                return path  # opening it tells whether it is missing or refused
            raise DataError(f"can't find {path!r}; tried {', '.join(map(repr, dict.fromkeys([*candidates, moved])))}")
        if (other := self._moved.setdefault(moved, portable)) != portable:
            raise DataError(f"can't find {path!r}, and {moved} already stands in for {other!r}. Correct the paths")
        return moved


def _portable(path: str) -> str:
    """Without Windows' quotes and backslashes, and the `...` by which CNTK means the scp's folder."""
    return path.strip('"').replace("\\", "/").removeprefix(".../")
