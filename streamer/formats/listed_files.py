"""The files that the lines of an scp point to."""

import os
from dataclasses import replace

from streamer.errors import DataError
from streamer.formats.records import Fault, Record
from streamer.formats.request import ScanRequest
from streamer.io.files import HEAD_BYTES, File, FileSession
from streamer.io.locations import absolute, is_file


class ListedFiles:
    """Each is resolved and scanned once, however many lines name it."""

    def __init__(self, session: FileSession, listing: File, request: ScanRequest) -> None:
        self._session, self._folder = session, os.path.dirname(listing.path)
        self._request = request
        self._files: dict[str, File] = {}
        self._exists: dict[str, bool] = {}
        self._moved: dict[str, str] = {}
        self._entries: dict[File, list[Record | Fault]] = {}

    def open(self, path: str) -> File:
        if path not in self._files:
            self._files[path] = self._session.open(self._resolve(path))[0]
        return self._files[path]

    def exists(self, path: str) -> bool:
        if path not in self._exists:
            self._exists[path] = any(map(is_file, self._candidates(path)))
        return self._exists[path]

    def entries(self, file: File) -> list[Record | Fault]:
        from streamer.formats.detection import LISTS, detect  # which imports the formats that import this

        if file not in self._entries:
            request = replace(self._request, among_files=True, file_a_sequence=self._request.role == "labels")
            format = detect(self._session, file, self._session.peek(file, 0, HEAD_BYTES), request)
            if format in LISTS:
                raise DataError(f"{file.path} is itself a list of files. Name the data")
            self._entries[file] = list(format.scan(self._session, file, request))
        return self._entries[file]

    def _candidates(self, path: str) -> list[str]:
        spellings = (path, _portable(path))
        return list(dict.fromkeys(absolute(each, folder) for each in spellings for folder in (self._folder, "")))

    def _resolve(self, path: str) -> str:
        candidates = self._candidates(path)
        for candidate in candidates:
            if is_file(candidate):
                return candidate
        portable = os.path.normpath(_portable(path))
        moved = os.path.join(self._folder, os.path.basename(portable))
        if not is_file(moved):
            raise DataError(f"can't find {path!r}; tried {', '.join(map(repr, dict.fromkeys([*candidates, moved])))}")
        if (other := self._moved.setdefault(moved, portable)) != portable:
            raise DataError(f"can't find {path!r}, and {moved} already stands in for {other!r}. Correct the paths")
        return moved


def _portable(path: str) -> str:
    """Without Windows' quotes and backslashes, and the `...` by which CNTK means the scp's folder."""
    return path.strip('"').replace("\\", "/").removeprefix(".../")
