"""Notices an archive that was rewritten in another order after its scp."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

from streamer.formats.kaldi.ark import LONGEST_KEY
from streamer.formats.records import Fault, Record, ScanReport
from streamer.io.files import File, FileSession
from streamer.text import as_name


class KeyCheck:
    """Compares the ids of an scp with the keys that its archives have at the lines' offsets."""

    def __init__(self, session: FileSession) -> None:
        self._session = session
        # The places of the ids that aren't the key there.
        self._renamed: dict[str, tuple[File, int]] = {}
        # Only the end of the object before a key tells where that key starts.
        self._ends: defaultdict[File, array[int]] = defaultdict(lambda: array("q", [0]))

    @property
    def has_renamings(self) -> bool:
        return bool(self._renamed)

    def note_line(self, id: str, file: File, offset: int) -> None:
        key = id.encode(errors="replace")
        if offset <= len(key) or self._session.peek(file, offset - len(key) - 1, len(key)) != key:
            self._renamed[id] = file, offset

    def note_end(self, file: File, end: int) -> None:
        self._ends[file].append(end)

    def checked(self, entries: list[Record | Fault], scp: File, report: ScanReport) -> Iterator[Record | Fault]:
        """Ids that have only changed places with each other are faults. Others may have been renamed on purpose."""
        taken = {id: key for id, key in self._keys() if key != id and key in self._renamed}
        are_swapped = taken.keys() == set(taken.values())
        for entry in entries:
            if entry.id in taken:
                problem = (
                    f"its offset in {self._renamed[entry.id][0].path} is that of the key {taken[entry.id]!r}, which "
                    "the scp looks for elsewhere. If the archive was rewritten, write the scp again or open the archive"
                )
                fault = Fault.at(scp.path, entry.id, problem)
                if are_swapped:
                    entry = fault
                else:
                    report.notes.setdefault("keys", f"{fault.message}.")
            yield entry

    def _keys(self) -> Iterator[tuple[str, str]]:
        ends = {file: sorted(self._ends[file]) for file in {file for file, _ in self._renamed.values()}}
        for id, (file, offset) in self._renamed.items():
            start = ends[file][bisect_left(ends[file], offset) - 1]
            if 0 < offset - start <= LONGEST_KEY:
                yield id, as_name(self._session.peek(file, start, offset - start).strip(b" \t\r\n\0"))
