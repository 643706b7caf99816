"""Warnings about values that are stored as asked, but hardly as they are meant."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from streamer.corpus.tracks import describe_columns
from streamer.formats.rounding import lost_change_at_start
from streamer.store.plan import FLOAT16_FLOOR, LoadPlan


def vanishing_columns(peaks: ArrayLike) -> tuple[int, ...]:
    """By their largest magnitudes: those that aren't all zeros, but that float16 makes so, or nearly."""
    return tuple(np.flatnonzero(np.greater(peaks, 0) & np.less(peaks, FLOAT16_FLOOR)).tolist())


def vanishing_note(subject: str) -> str:
    return (
        f"float16 turns {subject} to zeros, or nearly: no value reaches {FLOAT16_FLOOR:.0e}. "
        "Normalize the values, or use dtype='bfloat16'."
    )


def precision_notes(plan: LoadPlan, name: str, vanishing: tuple[int, ...]) -> Iterator[str]:
    """Of what float32 and float16 lose of a track."""
    track = plan.contents.tracks[name]
    if loss := lost_change_at_start(plan.from_files[name].records):
        yield (
            f"{loss.problem} in {describe_columns(name, track, [loss.column])}. Subtract an offset from it, or leave "
            "it out. If nothing is lost, convert the array to float32 first."
        )
    if vanishing:
        yield vanishing_note(describe_columns(name, track, vanishing))
