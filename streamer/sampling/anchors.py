"""The map from a sample's number to its anchor frame. It takes a few numbers a sequence, not a sample."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


class AnchorRule(NamedTuple):
    """Which frames are anchors. `before` and `after` are the frames that must lie around one."""

    trim: int = 0
    before: int = 0
    after: int = 0
    stride: int = 1
    boundaries_only: bool = False


@dataclass(frozen=True)
class Anchors:
    """The samples of a corpus or a chunk, as a table with a row for each run of them within a sequence.

    Sample s lies in the last row of `sequences` whose first sample is at most s. Its anchor is that row's first
    anchor plus `offsets[s]`, or without `offsets`, plus `stride` for each sample before it in the row.
    """

    count: int
    # The first sample, the first anchor, and the sequence's first and last frame.
    sequences: Integers
    stride: int = 1
    offsets: NDArray[np.uint32] | None = None
    # The place in the epoch at which these samples begin. It also keys their shuffle.
    origin: int = 0
    # The number of each row's event, if the samples are events.
    events: Integers | None = None
    # If the samples are drawn by class: a row for each class and one for their end, as balance.py describes.
    classes: Integers | None = None

    @classmethod
    def singly(
        cls, anchors: Integers, first_frames: Integers, last_frames: Integers, events: Integers | None = None
    ) -> Self:
        """With a row for each sample."""
        table = np.column_stack([np.arange(len(anchors)), anchors, first_frames, last_frames])
        return cls(len(anchors), table, events=events)

    @property
    def places(self) -> int:
        """How many samples an epoch takes from these."""
        return self.count if self.classes is None else int(self.classes[-1, 1])

    @property
    def shuffle_domain(self) -> tuple[int, int]:
        return shuffle_domain(self.count)

    @cached_property
    def bounds(self) -> Integers:
        """Each row's first sample, then the number of samples."""
        return np.append(self.sequences[:, 0], self.count)

    @property
    def bucket_bits(self) -> int:
        return max(self.count // max(len(self.sequences), 1), 1).bit_length() - 1

    @cached_property
    def buckets(self) -> NDArray[np.int32]:
        """Entry b is the row of sample b << bucket_bits, which leaves a search of a step or two."""
        starts = np.arange((self.count >> self.bucket_bits) + 2) << self.bucket_bits
        return (np.searchsorted(self.sequences[:, 0], starts, side="right") - 1).astype(np.int32)

    def frames_of(self, samples: Integers) -> Integers:
        """Their anchors."""
        rows = np.searchsorted(self.bounds, samples, side="right") - 1
        distance = (samples - self.bounds[rows]) * self.stride if self.offsets is None else self.offsets[samples]
        frames: Integers = self.sequences[rows, 1] + distance
        return frames

    def samples_before(self, frames: Integers) -> Integers:
        """How many samples are anchored before each of these frames. The rows must be in the corpus's order."""
        if self.offsets is not None:
            return np.searchsorted(self.frames_of(np.arange(self.count)), frames)
        rows = np.maximum(np.searchsorted(self.sequences[:, 1], frames) - 1, 0)
        in_row = np.maximum(-((self.sequences[rows, 1] - frames) // self.stride), 0)
        counts: Integers = np.minimum(self.bounds[rows] + in_row, self.bounds[rows + 1])
        return counts

    def select(self, first: Integers, stop: Integers, origin: int) -> Self:
        """The samples in these ranges, numbered anew, with a row for each range's part in each row."""
        first_row = np.searchsorted(self.bounds, first, side="right") - 1
        spanned = np.searchsorted(self.bounds, stop) - first_row
        rows = joined_ranges(first_row, spanned)
        first = np.maximum(np.repeat(first, spanned), self.bounds[rows])
        counts = np.minimum(np.repeat(stop, spanned), self.bounds[rows + 1]) - first
        sequences, offsets = self.sequences[rows], None
        if self.offsets is None:
            sequences[:, 1] += (first - self.bounds[rows]) * self.stride
        else:
            offsets = self.offsets[joined_ranges(first, counts)]
        sequences[:, 0], events = np.cumsum(counts) - counts, None if self.events is None else self.events[rows]
        return type(self)(int(counts.sum()), sequences, self.stride, offsets, origin, events)

    def shifted(self, shifts: Integers) -> Self:
        """With each row's frames renumbered."""
        return replace(self, sequences=self.sequences + shifts[:, None] * np.array([0, 1, 1, 1]))


def joined_ranges(starts: Integers, counts: Integers) -> Integers:
    joined: Integers = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return joined


def shuffle_domain(count: int) -> tuple[int, int]:
    """The bits of the shuffle's low half, and the values of its high half.

    Together they barely exceed `count`, so a place seldom needs the network twice. Below 256 it would mix badly.
    """
    size = max(count, 256)
    low_bits = (size - 1).bit_length() // 2
    return low_bits, -(-size >> low_bits)


def find_anchors(starts: Integers, rule: AnchorRule, changes: Integers | None = None) -> Anchors:
    """`starts` holds each sequence's first frame, then the number of frames. At `changes`, a new label begins."""
    # A corpus may have many sequences, so the table is filled in place, and a further row completes `bounds`.
    table, offsets = np.zeros((len(starts), 4), np.int64), None
    table[:-1, 1:] = starts[:-1, None]
    table[:-1, 3] = starts[1:]
    table[:-1, 1:] += [rule.trim + rule.before, rule.trim, -1 - rule.trim]
    first_anchor, last_anchor = table[:-1, 1], table[:-1, 3] - rule.after
    if rule.boundaries_only:
        assert changes is not None
        counts, offsets = _boundaries(changes - 1, starts, rule, first_anchor, last_anchor)
    else:
        counts = np.maximum((last_anchor - first_anchor) // rule.stride + 1, 0)

    np.cumsum(counts, out=table[1:, 0])
    table = table if counts.all() else table[np.append(counts > 0, True)]
    anchors = Anchors(int(table[-1, 0]), table[:-1], rule.stride, offsets)
    vars(anchors)["bounds"] = table[:, 0]
    return anchors


def _boundaries(
    changes: Integers,
    starts: Integers,
    rule: AnchorRule,
    first_anchor: Integers,
    last_anchor: Integers,
) -> tuple[Integers, NDArray[np.uint32]]:
    """Anchors in each sequence, and how far each lies from its sequence's first possible one."""
    owner = np.searchsorted(starts, changes, side="right") - 1
    changes = changes[(changes >= starts[owner] + rule.trim) & (changes + 1 < starts[owner + 1] - rule.trim)]

    anchors = np.union1d(changes, changes + 1)
    owner = np.searchsorted(starts, anchors, side="right") - 1
    inside = (anchors >= first_anchor[owner]) & (anchors <= last_anchor[owner])
    anchors, owner = anchors[inside], owner[inside]
    kept = (np.arange(len(anchors)) - np.searchsorted(owner, owner)) % rule.stride == 0
    anchors, owner = anchors[kept], owner[kept]
    return np.bincount(owner, minlength=len(first_anchor)), (anchors - first_anchor[owner]).astype(np.uint32)
