"""Runs the passes that fill a resident store.

Float32 frames are transformed in place, in the store itself. Half-precision frames pass through a float32
workspace of bounded size, a segment at a time; a corpus of several segments is read again for each
normalisation that has to be fitted.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.corpus import FaultLog
from streamer.device import Array, numpy_type
from streamer.store.pieces import Pieces
from streamer.store.reader import FrameReader
from streamer.store.workbench import Recipe, Workbench
from streamer.threads import Pool

WORKSPACE_BYTES = 256 << 20

Progress = Callable[[int, int], object]


class Findings(NamedTuple):
    # Of each sequence as read, and so the same on every device.
    checksums: NDArray[np.uint64]
    # The largest stored magnitude, as far as it is known.
    peak: float


def advancing(progress: Progress, total: int) -> Callable[[int], None]:
    done = 0

    def advance(rows: int) -> None:
        nonlocal done
        done += rows
        progress(min(done, total), total)

    return advance


def build_frames(
    recipe: Recipe, reader: FrameReader, pool: Pool, fault_log: FaultLog, progress: Progress
) -> tuple[Array, Findings] | None:
    """The stored frames, or None if the fault log has gained faults."""
    contents, device, in_place = recipe.contents, recipe.device, recipe.dtype == "float32"
    capacity = None if in_place else recipe.capacity(WORKSPACE_BYTES)
    segments = list(recipe.segments(Pieces.whole(contents.records.rows), contents.starts[:-1], capacity))
    held_rows = [int(segment.held.rows.sum()) for segment in segments]
    frames = device.empty((int(contents.starts[-1]), recipe.widths[-1]), numpy_type(recipe.dtype))
    work = frames if in_place else device.empty((max(held_rows), recipe.widths[-1]), np.float32)

    # Each pass stops before a stage that needs fitting, and the last goes to the end.
    unfitted = recipe.unfitted
    stops = [*unfitted, len(recipe.stages)]
    stays_loaded = len(segments) == 1
    advance = advancing(progress, sum(held_rows) * (1 if stays_loaded else len(stops)))
    bench, known_faults = Workbench(recipe, reader, pool, fault_log.report), len(fault_log.reasons)
    checksums = np.zeros(len(contents.records), np.uint64)
    for stop in stops:
        for segment in segments:
            if stop == stops[0]:
                np.add.at(checksums, segment.owner, bench.read(segment, work, advance))
            elif not stays_loaded:
                bench.read(segment, work, advance)
            bench.transform(stop)
            if stop in unfitted:
                bench.accumulate(unfitted[stop])
            elif not in_place:
                bench.cast(frames)
        if len(fault_log.reasons) > known_faults:
            return None
        if stop in unfitted:
            unfitted[stop].finish_fitting()
    device.fence().wait()
    return frames, Findings(checksums, bench.peak)
