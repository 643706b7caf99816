"""Tells the kernel where each output's rows lie in a chunk, and a streamed store which frames a chunk needs."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from streamer.corpus import Contents
from streamer.corpus.tracks import Track
from streamer.kernels import GatherSpec, OutputSpec
from streamer.kernels.interface import Lookups
from streamer.kernels.tiles import Integers, RowRanges
from streamer.sampling import Anchors


def sequences_of(anchors: Anchors, contents: Contents) -> Integers:
    """For each row of their table, whose frames are numbered through the corpus."""
    return np.searchsorted(contents.starts, anchors.sequences[:, 2], side="right") - 1


def whole_rows(anchors: Anchors, contents: Contents, name: str) -> tuple[Integers, Integers]:
    """For each row of their table: the first of a track's rows that go with its trimmed sequence, and their number."""
    sequences, (first, last) = sequences_of(anchors, contents), anchors.sequences[:, 2:].T
    track = contents.tracks.get(name, contents.frames)  # which has as many rows as `position`
    return track.rows_for(sequences, first - contents.starts[sequences], last + 1 - first)


def padded_rows(track: Track, most_rows: Any, most_frames: Any, pad_multiple: int) -> Any:
    """Of batches in which a track comes whole. One with a rate of its own follows the padded frames."""
    if track.per == "token":
        return np.maximum(most_rows, 1)
    return np.maximum(most_rows, -(most_frames // -pad_multiple * pad_multiple // track.every))


def _needs_lookups(spec: GatherSpec) -> bool:
    return any(output.addressing != "frame" for output in spec.outputs)


def resident_lookups(spec: GatherSpec, anchors: Anchors, contents: Contents) -> Lookups:
    if not _needs_lookups(spec):
        return [None] * len(spec.outputs)
    sequences = sequences_of(anchors, contents)
    return lookups_for(
        spec, anchors, contents, contents.starts[sequences], lambda name: contents.tracks[name].starts[sequences]
    )


def lookups_for(
    spec: GatherSpec, anchors: Anchors, contents: Contents, origins: Integers, first_rows: Callable[[str], Integers]
) -> Lookups:
    """For each row of the anchors' table, `origins` has the number that its sequence's frame 0 has in the chunk.

    `first_rows` gives the same for a track's row 0. It may give three rows: those of `LookupColumn`'s three shifts.
    """
    if not _needs_lookups(spec):
        return [None] * len(spec.outputs)
    sequences, lookups = sequences_of(anchors, contents), list[Integers | None]()
    for output in spec.outputs:
        if output.addressing == "frame":
            lookups.append(None)
            continue
        lengths = anchors.sequences[:, 3] + 1 - anchors.sequences[:, 2]
        if output.addressing == "tokens":
            shifts, lengths = whole_rows(anchors, contents, output.track)
            shifts = shifts + first_rows(output.track) if output.stored else shifts
        elif output.track == "position":
            shifts = -origins
        elif not (track := contents.tracks.get(output.track)):
            shifts = built_in_classes(anchors, contents, output.track)
        elif output.addressing == "shifted":
            shifts = first_rows(output.track) * track.every + track.phases_of(sequences) - origins
        else:
            shifts = first_rows(output.track)
        lookups.append(np.column_stack([*np.broadcast_to(shifts, (3, len(sequences))), lengths]))
    return lookups


def built_in_classes(anchors: Anchors, contents: Contents, name: str) -> Integers:
    """The `event`, `speaker` or `sequence` of each row of their table."""
    if name == "event" and contents.events:
        return contents.events.classes[anchors.events].astype(np.int64)
    sequences, speakers = sequences_of(anchors, contents), contents.speaker_track
    return speakers.values[sequences].astype(np.int64) if name == "speaker" and speakers else sequences


def reach(specs: Iterable[OutputSpec]) -> tuple[int, int]:
    """The frames before and after its anchor that the spans of a sample touch."""
    spans = [spec for spec in specs if spec.addressing in ("frame", "shifted")]
    return max([0, *(-spec.first_tap for spec in spans)]), max([0, *(spec.last_tap for spec in spans)])


def _reaches(spec: GatherSpec) -> tuple[tuple[int, int], tuple[int, int] | None]:
    """That of all outputs that read a track, and that of the ones among them that wrap, if any do."""
    reading = [output for output in spec.outputs if output.stored]
    wrapping = [output for output in reading if output.padding == "wrap"]
    return reach(reading), reach(wrapping) if wrapping else None


def piece_margin(spec: GatherSpec, transform_reach: int) -> int:
    """The frames that a chunk holds for each piece, beside those that its samples are anchored at."""
    (plain, wrapped), jitter = _reaches(spec), spec.moves.jitter
    far_ends = sum(side + jitter + 2 * transform_reach for side in wrapped or () if side + jitter)
    return sum(plain) + 2 * (jitter + transform_reach) + far_ends


def reads_whole_sequences(spec: GatherSpec, contents: Contents) -> bool:
    return any(
        output.stored and output.addressing == "tokens" and contents.tracks[output.track].per == "frame"
        for output in spec.outputs
    )


class ChunkFrames(NamedTuple):
    """The frames that a chunk's samples touch."""

    ranges: RowRanges
    # For each row of the anchors' table: its own range, and if taps wrap, those of the taps before and after it.
    used: Integers

    @classmethod
    def of(cls, spec: GatherSpec, anchors: Anchors, contents: Contents) -> "ChunkFrames":
        (plain, wrapped), (lowest, highest) = _reaches(spec), anchors.sequences[:, 2:].T
        first_anchor = anchors.frames_of(anchors.bounds[:-1]) - spec.moves.jitter
        last_anchor = anchors.frames_of(anchors.bounds[1:] - 1) + spec.moves.jitter
        first, last = (first_anchor - plain[0]).clip(lowest, highest), (last_anchor + plain[1]).clip(lowest, highest)
        if reads_whole_sequences(spec, contents):
            first, last = lowest, highest
        used = np.arange(len(first))[None]
        if wrapped:
            before, after = lowest - first_anchor + wrapped[0], last_anchor + wrapped[1] - highest
            first, last, used = _with_far_ends(first, last, lowest, highest, before, after)
        sequences = np.searchsorted(contents.starts, first, side="right") - 1
        return cls(RowRanges(sequences, first - contents.starts[sequences], last + 1 - first), used)


def _with_far_ends(
    first: Integers, last: Integers, lowest: Integers, highest: Integers, before: Integers, after: Integers
) -> tuple[Integers, Integers, Integers]:
    """The ranges' first and last frames, and `used`, if taps pass the ends by `before` and `after`, and wrap."""
    needs_end, needs_start = before > 0, after > 0
    # A range that comes close to the other end is extended to it.
    last = np.where(needs_end & (highest - before <= last), highest, last)
    first = np.where(needs_start & (lowest + after >= first), lowest, first)
    ends, starts = np.flatnonzero(needs_end & (last < highest)), np.flatnonzero(needs_start & (first > lowest))

    used = np.tile(np.arange(len(first)), (3, 1))
    used[1, ends], used[2, starts] = np.split(len(first) + np.arange(len(ends) + len(starts)), [len(ends)])
    first = np.concatenate([first, (highest + 1 - before)[ends], lowest[starts]])
    return first, np.concatenate([last, highest[ends], (lowest + after - 1)[starts]]), used
