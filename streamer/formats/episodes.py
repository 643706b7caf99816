"""`ends`: cuts sequences after the frames that are flagged, and cuts what goes with them at the same places."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError, counted, examples
from streamer.formats.concatenated import read_member
from streamer.formats.labels import LabelContext, Labels
from streamer.formats.records import Codec, Fault, Members, Record, Records, ScanRequest
from streamer.io.files import File, FileSession
from streamer.text import as_name

FLAG_NAMES = (
    *("terminals", "timeouts", "dones", "terminal", "timeout", "done", "is_last", "is_terminal"),
    *("terminations", "truncations", "terminated", "truncated", "episode_ends"),
)
TRUE_WORDS, FALSE_WORDS = ("1", "1.0", "true"), ("0", "0.0", "-0.0", "false")


def may_miss_ends(request: ScanRequest) -> bool:
    return (
        request.role == "frames" and not request.track and request.ends is None and "ends" not in request.report.notes
    )


def note_flags(file: File, subject: str, names: list[str], request: ScanRequest) -> None:
    request.report.notes["ends"] = (
        f"{file.path}: read {subject} as one sequence, though episodes seem to end at {examples(names)}, "
        f"and windows would cross them. ends={names} cuts it there, and ends=[] leaves it whole."
    )


def note_unused_flags(
    session: FileSession, file: File, members: Members, path: str, rows: int, request: ScanRequest
) -> None:
    """If arrays in the group of `path`, or in one above it, flag an end after which the sequence goes on."""
    if not may_miss_ends(request):
        return
    folders = list(accumulate((f"{name}/" for name in path.split("/")[:-1]), initial=""))
    found = []
    for folder, name in ((folder, name) for folder in folders for name in FLAG_NAMES):
        if (other := folder + name) != path and other in members and members[other].shape in ((rows,), (rows, 1)):
            with suppress(DataError):
                flags = read_member(session, file, members, other).ravel()
                if flags.dtype.kind in "biuf" and ((flags[:-1] == 1) & (flags[1:] == 0)).any():
                    found.append(name)
    if found:
        note_flags(file, repr(path), found, request)


def cut_at_ends(records: Records, flags: Mapping[str, Records], request: ScanRequest) -> Records:
    """The episodes of `a` are `a/0`, `a/1`, ..., or `0`, `1`, ... if there is nothing but `a`."""
    places = {name: {id: place for place, id in enumerate(each.ids)} for name, each in flags.items()}
    is_alone = len(records) == 1 and not records.faults and not request.among_files

    def is_last(record: Record) -> NDArray[np.bool_]:
        timeline = request.report.timelines.get(record.file)
        if timeline and timeline.is_reordered and (timeline.intervals == 0).any():
            raise DataError(
                "its times repeat, so `time_column` would mix the episodes. Leave it out, or use `id_column`"
            )
        last: NDArray[np.bool_] = np.arange(record.rows) == record.rows - 1
        for name, each in flags.items():
            if record.id not in places[name]:
                raise DataError(each.faults.get(record.id, f"it has no {name!r} for `ends`"))
            last |= _read_flags(session, each[places[name][record.id]], name, record.rows, request.keeps_missing)
        return last

    def episodes(record: Record) -> list[Record | Fault]:
        try:
            lengths = np.diff(np.flatnonzero(is_last(record)), prepend=-1).tolist() if record.rows else []
        except DataError as error:
            return [Fault.at(record.file.path, record.id, error)]
        if len(lengths) < 2:
            return [record]
        prefix = "" if is_alone else f"{record.id}/"
        pieces = request.report.pieces[record.id] = {f"{prefix}{number}": n for number, n in enumerate(lengths)}
        return list(_cut(record, pieces))

    with FileSession() as session:
        return _with_entries(records, [each for index in range(len(records)) for each in episodes(records[index])])


def _read_flags(session: FileSession, record: Record, name: str, rows: int, keeps_missing: bool) -> NDArray[np.bool_]:
    if (record.rows, record.width) != (rows, 1):
        found = f"{counted(record.rows, 'row')} of {counted(record.width, 'value')}"
        raise DataError(f"it has {counted(rows, 'frame')}, but {name!r} for `ends` has {found}")
    labels = record.codec.read_labels(session, record, LabelContext(rows, 1.0, 0, False, frozenset()))
    values, places = np.unique(labels.values[:, 0], return_inverse=True)
    words = np.array(
        [(as_name(value) if isinstance(value, bytes) else str(value)).lower() for value in values.tolist()]
    )
    are_flags = labels.by_frame(np.isin(words, TRUE_WORDS + FALSE_WORDS)[places])
    if (wrong := ~(are_flags | (labels.missing(frozenset()) & keeps_missing))).any():
        found = str(labels.by_frame(words[places])[wrong.argmax()])
        raise DataError(
            f"expected true, false, 1 or 0 in {name!r} for `ends`, found {found!r} at row {wrong.argmax():,}"
        )
    return labels.by_frame(np.isin(words, TRUE_WORDS)[places])


def cut_like(records: Records, pieces: Mapping[str, Mapping[str, int]], per: str) -> Records:
    """Labels or a track, with each record cut as the frames of its id were. It has a row a frame, a piece or in all."""

    def cut(record: Record) -> Iterator[Record | Fault]:
        if (lengths := pieces.get(record.id)) is None or not record.rows:
            yield record
        elif (record.codec.is_text or record.codec.is_sparse) and per != "token":
            spans = pairwise(accumulate(lengths.values(), initial=0))
            codec = _LabelPieces(record, tuple(spans))
            yield from (record._replace(id=id, codec=codec, offset=number) for number, id in enumerate(lengths))
        elif record.rows == sum(lengths.values()) and per != "token":
            yield from _cut(record, lengths)
        elif record.rows == len(lengths) and per != "token":
            yield from _cut(record, dict.fromkeys(lengths, 1))
        elif record.rows == 1 or (per == "sequence" and record.width == 1):
            yield from (record._replace(id=id) for id in lengths)
        else:
            problem = _misfit(record.id, len(lengths), sum(lengths.values()), record.rows)
            yield from (Fault.at(record.file.path, id, problem) for id in lengths)

    ids = set(records.ids)
    # The whole may be called as one of its pieces is, and the records may be those of the pieces.
    pieces = {id: each for id, each in pieces.items() if id not in each or ids & each.keys() == {id}}
    if pieces.keys().isdisjoint([*records.ids, *records.faults]):
        return records
    faults = {piece: message for id, message in records.faults.items() for piece in pieces.get(id, [id])}
    entries = [each for index in range(len(records)) for each in cut(records[index])]
    return _with_entries(replace(records, faults=faults), entries)


@dataclass(eq=False)
class _LabelPieces(Codec):
    """Cuts labels whose number shows only when they are parsed. A record's offset is its place in `spans`."""

    whole: Record
    spans: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        self.is_text, self.is_sparse = self.whole.codec.is_text, self.whole.codec.is_sparse

    def read_labels(self, session: FileSession, record: Record, context: LabelContext) -> Labels:
        whole, frames = self.whole._replace(stored_width=record.stored_width, width=record.width), self.spans[-1][1]
        read = partial(whole.codec.read_labels, session, whole, context._replace(frames=frames))
        labels = session.keep(whole.file, "labels", self, read) if whole.file.size else read()
        if labels.rows == frames:
            return labels.cut(*self.spans[record.offset])
        if labels.rows == len(self.spans):
            return labels.cut(record.offset, record.offset + 1)
        if labels.rows == 1:
            return labels
        raise DataError(_misfit(whole.id, len(self.spans), frames, labels.rows))


def _misfit(id: str, pieces: int, frames: int, rows: int) -> str:
    return (
        f"{id!r} has {counted(rows, 'row')} here, for {counted(pieces, 'sequence')} with {counted(frames, 'frame')} "
        "in all. Give a row a frame, or a row a sequence"
    )


def _cut(record: Record, lengths: Mapping[str, int]) -> Iterator[Record]:
    starts = accumulate(lengths.values(), initial=record.first_row)
    for (id, rows), start in zip(lengths.items(), starts, strict=False):
        yield record._replace(id=id, first_row=start, rows=rows)


def _with_entries(records: Records, entries: list[Record | Fault]) -> Records:
    collected = Records.collect(entries)
    collected.refuse_duplicates()
    return replace(collected, faults=records.faults | collected.faults, formats=records.formats)
