"""Sequences laid end to end in one array, beside their lengths or offsets and maybe their ids."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats import axes
from streamer.formats.labels import USUAL_NAMES, checked_text
from streamer.formats.records import Member, Members, Record, ScanRequest, reporting
from streamer.io.files import File, FileSession
from streamer.text import as_name

_OWNERS = ("", "seq_", "sequence_", "utt_", "utterance_")
LENGTHS = (*(owner + name for owner in _OWNERS for name in ("lengths", "lens", "length", "len")), "num_frames")
OFFSETS = tuple(owner + name for owner in _OWNERS for name in ("offsets", "offset"))
EPISODE_ENDS = "episode_ends"
IDS = (*(owner + name for owner in _OWNERS for name in ("ids", "id", "keys", "names", "tags")), "utts", "utterances")


class SequenceBounds(NamedTuple):
    """Where the sequences of one array start. If the bounds came from offsets, the last may be missing."""

    bounds: list[int]
    from_offsets: bool
    ids: list[str] | None


class BoundsFinder:
    """Finds the lengths or offsets, and the ids, that lie beside an array."""

    def __init__(self, session: FileSession, file: File, members: Members) -> None:
        self._session, self._file, self._members = session, file, members
        self._paths = {path.lower(): path for path in members}
        self._has_index = not {*LENGTHS, *OFFSETS, EPISODE_ENDS}.isdisjoint(p.rpartition("/")[2] for p in self._paths)

    def beside(self, path: str, or_at_root: bool) -> SequenceBounds | None:
        if not self._has_index:
            return None
        for folder in dict.fromkeys([path[: path.rfind("/") + 1], ""][: 1 + or_at_root]):
            lengths = self._vector(folder, LENGTHS, path)
            numbers = self._vector(folder, OFFSETS, path) if lengths is None else lengths
            ends = self._episode_ends(folder, path) if numbers is None else None
            numbers = numbers if ends is None else [0, *ends]
            if numbers is not None:
                break
        else:
            return None
        if not numbers or not all(isinstance(n, int | float) and 0 <= n < 1 << 48 and n % 1 == 0 for n in numbers):
            raise DataError(f"{self._file.path}: the lengths or offsets beside {path!r} must be whole numbers from 0.")
        whole, ids = list(map(int, numbers)), self._vector(folder, IDS, path)
        bounds = whole if lengths is None else [0, *accumulate(whole)]
        from_offsets = lengths is None and ends is None
        return SequenceBounds(bounds, from_offsets, None if ids is None else list(map(as_name, ids)))

    def _episode_ends(self, folder: str, path: str) -> list[Any] | None:
        """Replay buffers keep `data/action` beside `meta/episode_ends`. One with a value a frame holds flags."""
        meta = folder.removesuffix("data/") + "meta/"
        ends = self._vector(folder, (EPISODE_ENDS,), path) or self._vector(meta, (EPISODE_ENDS,), path)
        return None if not ends or (len(ends) > 1 and set(ends) <= {0, 1}) else ends

    def _vector(self, folder: str, names: tuple[str, ...], own_path: str) -> list[Any] | None:
        for name in names:
            path = self._paths.get(folder.lower() + name)
            if path is None or path == own_path:
                continue
            values: list[Any] = read_member(self._session, self._file, self._members, path).ravel().tolist()
            # In the singular, `length` may describe the one sequence, and `offset` its calibration.
            is_plural = name.endswith("s") and name != "num_frames"
            if is_plural or (len(values) > 1 and not isinstance(values[0], float)):
                return values
        return None

    def unnamed(self, path: str) -> str | None:
        """An array beside `path` that has the values of an index, but none of the usual names."""
        rows, folder = (self._members[path].shape or (0,))[0], path.rpartition("/")[0]
        for other, member in self._members.items():
            size = math.prod(member.shape)
            if other.rpartition("/")[0] != folder or not 1 < size < rows or size not in member.shape:
                continue
            # The durations of phones add up to the frames too.
            if (name := other.rpartition("/")[2].lower()) in USUAL_NAMES or "dur" in name:
                continue
            with suppress(DataError):
                values = read_member(self._session, self._file, self._members, other).ravel()
                if values.dtype.kind in "iu":
                    rises = (values[1:] >= values[:-1]).all()
                    if (values.min() > 0 and values.sum() == rows) or (rises and values[-1] == rows):
                        return other
        return None


def read_member(session: FileSession, file: File, members: Members, path: str) -> NDArray[Any]:
    """A small array of numbers or names, as a matrix."""
    with reporting(f"{file.path}, array {path!r}"):
        record = members[path].record(path, ScanRequest("labels"))
        return checked_text(record.read(session)) if record.rows else np.zeros((0, 1), int)


def split(member: Member, index: SequenceBounds, request: ScanRequest, place: str, prefix: str) -> Iterator[Record]:
    """Without ids, sequences are named by `prefix` and their number."""
    with reporting(place):
        whole = axes.as_frames(member.record("", request), member.shape, request)
    bounds, ids = index.bounds, index.ids
    if axes.counts_sequences(member.shape, request):
        yield from _unpadded(axes.trials(whole, member.shape[0], prefix, request), index, place)
        return
    may_be_one_a_sequence = request.role == "labels" or request.per == "sequence"
    if index.from_offsets:
        ends_here = bounds[-1] == whole.rows or (may_be_one_a_sequence and whole.rows == len(bounds) - 1)
        if not (len(bounds) == len(ids) + 1 if ids else ends_here):
            bounds = [*bounds, whole.rows]
    count = len(bounds) - 1
    if may_be_one_a_sequence and whole.rows == count:
        bounds = list(range(count + 1))
    if bounds[0] != 0 or bounds[-1] != whole.rows or bounds != sorted(bounds):
        raise DataError(
            f"{place}: it has {whole.rows:,} rows, but the lengths or offsets beside it "
            f"run from {bounds[0]:,} to {max(bounds):,}, or out of order."
        )
    if ids is not None and len(ids) != count:
        raise DataError(f"{place}: it holds {count:,} sequences, but {len(ids):,} ids lie beside it.")
    for number, (start, stop) in enumerate(pairwise(bounds)):
        yield whole._replace(id=ids[number] if ids else f"{prefix}{number}", first_row=start, rows=stop - start)


def _unpadded(trials: list[Record], index: SequenceBounds, place: str) -> Iterator[Record]:
    """The sequences of an array of three axes, each cut to its length."""
    lengths, ids = np.diff(index.bounds).tolist(), index.ids or [trial.id for trial in trials]
    if not len(lengths) == len(ids) == len(trials) or not 0 <= min(lengths) <= max(lengths) <= trials[0].rows:
        raise DataError(
            f"{place}: it has {len(trials):,} sequences of {trials[0].rows:,} frames, "
            "which the lengths or the ids beside it don't fit."
        )
    return (trial._replace(id=id, rows=rows) for trial, id, rows in zip(trials, ids, lengths, strict=True))
