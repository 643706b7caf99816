"""Tells the kernel where each output's rows lie in a chunk, and a streamed store which frames a chunk needs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamer.corpus import Contents
from streamer.kernels import GatherSpec
from streamer.kernels.interface import Lookups
from streamer.kernels.tiles import Integers, RowRanges
from streamer.loader.outputs import reach
from streamer.sampling import Anchors


def sequences_of(anchors: Anchors, contents: Contents) -> Integers:
    """For each row of their table, whose frames are numbered through the corpus."""
    return np.searchsorted(contents.starts, anchors.sequences[:, 2], side="right") - 1


def resident_lookups(spec: GatherSpec, anchors: Anchors, contents: Contents) -> Lookups:
    if all(output.addressing == "frame" for output in spec.outputs):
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
    sequences, lookups = sequences_of(anchors, contents), list[Integers | None]()
    for output in spec.outputs:
        if output.addressing == "frame":
            lookups.append(None)
            continue
        lengths = anchors.sequences[:, 3] + 1 - anchors.sequences[:, 2]
        if output.track == "position":
            shifts = -origins
        elif not (track := contents.tracks.get(output.track)):
            speakers = contents.speaker_track if output.track == "speaker" else None
            shifts = speakers.values[sequences] if speakers else sequences
        elif output.addressing == "shifted":
            shifts = first_rows(output.track) * track.every + track.phases_of(sequences) - origins
        else:
            shifts, lengths = first_rows(output.track), track.starts[sequences + 1] - track.starts[sequences]
        lookups.append(np.column_stack([*np.broadcast_to(shifts, (3, len(sequences))), lengths]))
    return lookups


def _reaches(spec: GatherSpec) -> tuple[tuple[int, int], tuple[int, int]]:
    """That of all outputs that read a track, and that of the ones among them that wrap."""
    reading = [output for output in spec.outputs if output.stored]
    return reach(reading), reach(output for output in reading if output.padding == "wrap")


def piece_margin(spec: GatherSpec, transform_reach: int) -> int:
    """The frames that a chunk holds for each piece, beside those that its samples are anchored at."""
    plain, wrapped = _reaches(spec)
    return sum(plain) + 2 * transform_reach + sum(side + 2 * transform_reach for side in wrapped if side)


class ChunkFrames(NamedTuple):
    """The frames that a chunk's samples touch."""

    ranges: RowRanges
    # For each row of the anchors' table: its own range, and those that its taps wrap to from before and from after it.
    used: Integers

    @classmethod
    def of(cls, spec: GatherSpec, anchors: Anchors, contents: Contents) -> "ChunkFrames":
        plain, (before, after) = _reaches(spec)
        (first, last), (lowest, highest) = anchors.frames_needed(*plain), anchors.sequences[:, 2:].T
        first_anchor, last_anchor = anchors.frames_needed(0, 0)
        needs_end, needs_start = first_anchor - before < lowest, last_anchor + after > highest
        # A range that comes close to the other end is extended to it.
        last = np.where(needs_end & (highest - before <= last), highest, last)
        first = np.where(needs_start & (lowest + after >= first), lowest, first)
        ends, starts = np.flatnonzero(needs_end & (last < highest)), np.flatnonzero(needs_start & (first > lowest))

        used = np.tile(np.arange(len(first)), (3, 1))
        used[1, ends], used[2, starts] = np.split(len(first) + np.arange(len(ends) + len(starts)), [len(ends)])
        first = np.concatenate([first, highest[ends] + 1 - before, lowest[starts]])
        last = np.concatenate([last, highest[ends], lowest[starts] + after - 1])
        sequences = np.searchsorted(contents.starts, first, side="right") - 1
        return cls(RowRanges(sequences, first - contents.starts[sequences], last + 1 - first), used)
