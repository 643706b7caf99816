"""The events of a corpus: onsets with a class each, such as the cues of EEG trials."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamer.corpus.tracks import Integers


@dataclass(frozen=True)
class Events:
    """The kept events of all sequences, in order of sequence and then of onset."""

    # Each sequence's first event, then the number of events.
    starts: Integers
    # Frames from the start of the event's sequence. Each lies inside it.
    onsets: Integers
    classes: NDArray[np.int32]
    class_names: tuple[str, ...]

    def take(self, sequences: Integers, start: Integers | int, rows: Integers) -> Self:
        """The events in `rows` frames from `start` of each of some sequences."""
        # With each sequence cut after its last event and all laid end to end, one search finds every bound.
        counts = np.diff(self.starts)
        reach = np.where(counts > 0, np.append(0, self.onsets + 1)[self.starts[1:]], 0)
        bases = np.cumsum(reach) - reach
        line = np.repeat(bases, counts) + self.onsets
        first, stop = (
            np.searchsorted(line, bases[sequences] + np.minimum(bound, reach[sequences]))
            for bound in (start, start + rows)
        )
        starts = np.append(0, np.cumsum(stop - first))
        kept = np.arange(starts[-1]) + np.repeat(first - starts[:-1], stop - first)
        onsets = self.onsets[kept] - np.repeat(np.broadcast_to(start, len(sequences)), stop - first)
        return replace(self, starts=starts, onsets=onsets, classes=self.classes[kept])
