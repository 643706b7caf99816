"""The events of a corpus: onsets with a class each, such as the cues of EEG trials."""

from dataclasses import dataclass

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
