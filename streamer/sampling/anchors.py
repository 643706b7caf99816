"""The map from a sample's number to its anchor frame. It takes a few numbers a sequence, not a sample."""

from dataclasses import dataclass
from typing import NamedTuple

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
    """Sample s lies in the last row of `sequences` whose first sample is at most s.

    Its anchor is that row's first anchor plus `offsets[s]`, or without `offsets`, plus `stride` for each
    sample before it in the row.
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

    @property
    def shuffle_domain(self) -> tuple[int, int]:
        return shuffle_domain(self.count)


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
    bits = max(count // max(len(sequences), 1), 1).bit_length() - 1
    bucket_starts = np.arange((count >> bits) + 2) << bits
    buckets = (np.searchsorted(sequences[:, 0], bucket_starts, side="right") - 1).astype(np.int32)
    return Anchors(count, sequences, rule.stride, offsets, buckets, bits, np.flatnonzero(~used))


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
