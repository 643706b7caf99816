"""The map from a sample's number to its anchor frame. It takes a few numbers a sequence, not a sample."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray


class AnchorRule(NamedTuple):
    """Which frames are anchors. `before` and `after` are the frames that must lie around one."""

    trim: int = 0
    before: int = 0
    after: int = 0
    stride: int = 1
    boundaries_only: bool = False


@dataclass(frozen=True)
class Anchors:
    """The samples of a corpus or a chunk, as a table with a row for each sequence.

    Sample s lies in the last row of `sequences` whose first sample is at most s. Its anchor is that row's first
    anchor plus `offsets[s]`, or without `offsets`, plus `stride` for each sample before it in the row.
    """

    count: int
    # A row for each sequence with samples: first sample, first anchor, first frame, last frame.
    sequences: NDArray[np.int64]
    stride: int
    offsets: NDArray[np.uint32] | None
    # buckets[b] is the row of sample b << bucket_bits, which leaves a search of a step or two.
    buckets: NDArray[np.int32]
    bucket_bits: int
    # The numbers of the sequences that have no sample.
    barren: NDArray[np.int64]
    # The place in the epoch at which these samples begin. It also keys their shuffle.
    origin: int = 0

    @property
    def shuffle_domain(self) -> tuple[int, int]:
        return shuffle_domain(self.count)

    @cached_property
    def bounds(self) -> NDArray[np.int64]:
        """Each row's first sample, then the number of samples."""
        return np.append(self.sequences[:, 0], self.count)

    def frames_of(self, samples: NDArray[np.int64]) -> NDArray[np.int64]:
        """Their anchors."""
        rows = np.searchsorted(self.bounds, samples, side="right") - 1
        distance = (samples - self.bounds[rows]) * self.stride if self.offsets is None else self.offsets[samples]
        frames: NDArray[np.int64] = self.sequences[rows, 1] + distance
        return frames

    def samples_before(self, frames: NDArray[np.int64]) -> NDArray[np.int64]:
        """How many samples are anchored before each of these frames."""
        counts = np.zeros(len(frames), np.int64)
        for bit in reversed(range(self.count.bit_length())):
            more = np.minimum(counts + (1 << bit), self.count)
            counts = np.where(self.frames_of(more - 1) < frames, more, counts)
        return counts

    def select(self, first: NDArray[np.int64], stop: NDArray[np.int64], origin: int) -> Self:
        """The samples in these ranges, numbered anew, with a row for each range's part in each sequence."""
        first_row = np.searchsorted(self.bounds, first, side="right") - 1
        spanned = np.searchsorted(self.bounds, stop) - first_row
        rows = _joined_ranges(first_row, spanned)
        first = np.maximum(np.repeat(first, spanned), self.bounds[rows])
        counts = np.minimum(np.repeat(stop, spanned), self.bounds[rows + 1]) - first
        sequences, offsets = self.sequences[rows], None
        if self.offsets is None:
            sequences[:, 1] = self.frames_of(first)
        else:
            offsets = self.offsets[_joined_ranges(first, counts)]
        sequences[:, 0], count = np.cumsum(counts) - counts, int(counts.sum())
        buckets, bits = _buckets(sequences, count)
        return replace(
            self, count=count, sequences=sequences, offsets=offsets, buckets=buckets, bucket_bits=bits, origin=origin
        )

    def frames_needed(self, before: int, after: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The first and the last frame that each row's samples touch, if they reach this far from their anchors."""
        first, last = self.frames_of(self.bounds[:-1]) - before, self.frames_of(self.bounds[1:] - 1) + after
        return np.maximum(first, self.sequences[:, 2]), np.minimum(last, self.sequences[:, 3])

    def shifted(self, shifts: NDArray[np.int64]) -> Self:
        """With each row's frames renumbered."""
        return replace(self, sequences=self.sequences + shifts[:, None] * np.array([0, 1, 1, 1]))


def _joined_ranges(starts: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    joined: NDArray[np.int64] = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return joined


def _buckets(sequences: NDArray[np.int64], count: int) -> tuple[NDArray[np.int32], int]:
    bits = max(count // max(len(sequences), 1), 1).bit_length() - 1
    starts = np.arange((count >> bits) + 2) << bits
    return (np.searchsorted(sequences[:, 0], starts, side="right") - 1).astype(np.int32), bits


def shuffle_domain(count: int) -> tuple[int, int]:
    """The bits of the shuffle's low half, and the values of its high half.

    Together they barely exceed `count`, so a place seldom needs the network twice. Below 256 it would mix badly.
    """
    size = max(count, 256)
    low_bits = (size - 1).bit_length() // 2
    return low_bits, -(-size >> low_bits)


def find_anchors(
    starts: NDArray[np.int64], rule: AnchorRule, labels: NDArray[np.signedinteger] | None = None
) -> Anchors:
    """`starts` holds each sequence's first frame, then the number of frames."""
    first_frame, last_frame = starts[:-1] + rule.trim, starts[1:] - 1 - rule.trim
    first_anchor, last_anchor = first_frame + rule.before, last_frame - rule.after
    offsets = None
    if rule.boundaries_only:
        assert labels is not None
        counts, offsets = _boundaries(labels, starts, rule, first_anchor, last_anchor)
    else:
        counts = np.maximum((last_anchor - first_anchor) // rule.stride + 1, 0)

    used = counts > 0
    first_sample = np.cumsum(counts) - counts
    sequences = np.stack([first_sample, first_anchor, first_frame, last_frame], axis=1)[used]
    count = int(counts.sum())
    return Anchors(count, sequences, rule.stride, offsets, *_buckets(sequences, count), np.flatnonzero(~used))


def _boundaries(
    labels: NDArray[np.signedinteger],
    starts: NDArray[np.int64],
    rule: AnchorRule,
    first_anchor: NDArray[np.int64],
    last_anchor: NDArray[np.int64],
) -> tuple[NDArray[np.int64], NDArray[np.uint32]]:
    """Anchors in each sequence, and how far each lies from its sequence's first possible one."""
    changes = np.flatnonzero(labels[1:] != labels[:-1])
    owner = np.searchsorted(starts, changes, side="right") - 1
    changes = changes[(changes >= starts[owner] + rule.trim) & (changes + 1 < starts[owner + 1] - rule.trim)]
    marked = np.zeros(len(labels), bool)
    marked[changes] = marked[changes + 1] = True

    anchors = np.flatnonzero(marked)
    owner = np.searchsorted(starts, anchors, side="right") - 1
    inside = (anchors >= first_anchor[owner]) & (anchors <= last_anchor[owner])
    anchors, owner = anchors[inside], owner[inside]
    kept = (np.arange(len(anchors)) - np.searchsorted(owner, owner)) % rule.stride == 0
    anchors, owner = anchors[kept], owner[kept]
    return np.bincount(owner, minlength=len(first_anchor)), (anchors - first_anchor[owner]).astype(np.uint32)
