"""Gives a corpus the tracks, the rate and the recordings of the packs that its frames lie in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from streamer.corpus.contents import Contents
from streamer.corpus.tracks import FileTrack, HostTrack, Integers, Track
from streamer.errors import DataError
from streamer.formats import Records
from streamer.formats.hdf5.pack import PackedTrack, PackExtras
from streamer.formats.records import Record


def common_rate(packs: Mapping[str, PackExtras]) -> float | None:
    rates = {pack.rate for pack in packs.values()} - {None}
    return rates.pop() if len(rates) == 1 else None


def with_packed_tracks(contents: Contents, packs: Mapping[str, PackExtras]) -> Contents:
    """The corpus's own tracks come before a pack's of the same name. `packs` are by path."""
    records, tracks = contents.records, dict(contents.tracks)
    paths = [records.files[number].path for number in np.unique(records.table["file"]).tolist()]
    used = {path: packs[path] for path in paths if path in packs}
    links = [link for pack in used.values() for link in pack.recordings]
    recordings = replace(contents.recordings, links=contents.recordings.links + links)
    holders = {name: path for path, pack in used.items() for name in pack.tracks if name not in tracks}
    for name, holder in holders.items():
        for path in paths:
            if path not in used or name not in used[path].tracks:
                raise DataError(
                    f"{holder} has the track {name!r}, but {path} doesn't. Pack them with the same `tracks`."
                )
            if _form(used[path].tracks[name]) != _form(used[holder].tracks[name]):
                raise DataError(
                    f"the track {name!r} has other classes, columns, `per` or `every` in {path} than in {holder}. "
                    "Pack them with the same options, and with a list of `classes` in place of 'sorted'."
                )
        track = _end_to_end([pack.tracks[name] for pack in used.values()]).take(*_places(records, used), records.rows)
        if isinstance(track, FileTrack):
            track.records.ids = list(records.ids)
        tracks[name] = track
    return replace(contents, tracks=tracks, recordings=recordings)


def _form(track: PackedTrack) -> object:
    """What packs must agree on. A count of classes may differ, as the highest id does."""
    width = track.values.width if isinstance(track.values, Record) else track.values.shape[1:]
    return track.per, track.every, width, track.columns, track.class_names


def _places(frames: Records, packs: Mapping[str, PackExtras]) -> tuple[Integers, Integers]:
    """Which of all the packs' sequences each record lies in, and from which frame."""
    totals = np.cumsum([0, *(pack.starts[-1] for pack in packs.values())]).tolist()
    firsts = dict(zip(packs, totals, strict=False))
    starts = np.concatenate([pack.starts[:-1] + firsts[path] for path, pack in packs.items()])
    rows = (
        np.array([firsts.get(file.path, 0) for file in frames.files])[frames.table["file"]] + frames.table["first_row"]
    )
    places = np.searchsorted(starts, rows, side="right") - 1
    return places, rows - starts[places]


def _end_to_end(parts: Sequence[PackedTrack]) -> Track:
    first, rows = parts[0], np.concatenate([np.diff(part.starts) for part in parts])
    phases = np.concatenate([part.phases for part in parts])
    if isinstance(first.values, Record):
        owners = np.repeat(np.arange(len(parts)), [len(part.phases) for part in parts])
        wholes = Records.collect(part.values for part in parts if isinstance(part.values, Record))
        records = wholes.take(owners, np.concatenate([part.starts[:-1] for part in parts]), rows)
        return FileTrack(records, first.columns, per=first.per, every=first.every, phases=phases)
    return HostTrack(
        np.concatenate([np.asarray(part.values) for part in parts]),
        np.append(0, np.cumsum(rows)),
        max(part.num_classes or 0 for part in parts) or None,
        first.class_names,
        unknown=first.unknown,
        per=first.per,
        every=first.every,
        phases=phases,
    )
