"""Checks a corpus that will be streamed, and fits its statistics, keeping none of its frames.

The ranks of a process group that load the same files in the same way each take a part, and swap results.
"""

import hashlib
import io
import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamer.corpus import FaultLog
from streamer.device import Array
from streamer.distributed.board import MessageBoard, process_group
from streamer.errors import DataError
from streamer.formats import Fault, Records
from streamer.formats.arrays import InMemory
from streamer.io.files import FileSession
from streamer.store.builder import WORKSPACE_BYTES, Findings, Progress, advancing
from streamer.store.pieces import Integers, Pieces, starts_of
from streamer.store.reader import FrameReader
from streamer.store.stages import NormalizeStage, Sums
from streamer.store.workbench import Recipe, Workbench
from streamer.threads import Pool

# Long sequences are shared among ranks in stretches of this many tiles, at most.
TILES_A_STRETCH = 64


class Part(NamedTuple):
    """What one pass found in one rank's frames."""

    sequences: Integers
    checksums: NDArray[np.uint64]
    peak: float
    faults: list[Fault]
    sums: Sums | None

    def encode(self) -> bytes:
        out, header = io.BytesIO(), json.dumps([self.peak, self.faults]).encode()
        np.savez(out, np.frombuffer(header, np.uint8), self.sequences, self.checksums, *(self.sums or ()))
        return out.getvalue()

    @classmethod
    def decode(cls, message: bytes) -> Self:
        header, sequences, checksums, *sums = np.load(io.BytesIO(message)).values()
        peak, faults = json.loads(header.tobytes())
        return cls(sequences, checksums, peak, [Fault(*fault) for fault in faults], Sums(*sums) if sums else None)


def needs_last_pass(recipe: Recipe) -> bool:
    """Frames that end up scaled by their own deviation are finite, so no pass is needed to show it."""
    last = recipe.unfitted.get(len(recipe.stages) - 1)
    return last is None or not last.options.variance


class FirstPass:
    def __init__(self, recipe: Recipe, reader: FrameReader, pool: Pool, memory: int) -> None:
        self._recipe, self._reader, self._pool = recipe, reader, pool
        self._capacity = recipe.capacity(min(memory, WORKSPACE_BYTES))
        self._work: Array = recipe.device.empty((self._capacity, recipe.widths[-1]), np.float32)

    def run(self, fault_log: FaultLog, progress: Progress) -> Findings | None:
        """None if the fault log has gained faults."""
        recipe, known_faults = self._recipe, len(fault_log.reasons)
        stops = [*recipe.unfitted, *[len(recipe.stages)] * needs_last_pass(recipe)]
        advance = advancing(progress, int(recipe.contents.starts[-1]) * len(stops))
        for stop in stops:
            stage = recipe.unfitted.get(stop)
            checksums, peak = np.zeros(len(recipe.readable), np.uint64), 0.0
            for part in self._parts(stop, stage, advance):
                for fault in part.faults:
                    fault_log.report(fault)
                np.add.at(checksums, part.sequences, part.checksums)
                peak = max(peak, part.peak)
                if stage and part.sums:
                    stage.add(part.sums)
            if len(fault_log.reasons) > known_faults:
                return None
            if stage:
                stage.finish_fitting()
        return Findings(checksums, peak)

    def _parts(self, stop: int, stage: NormalizeStage | None, advance: Callable[[int], None]) -> list[Part]:
        recipe = self._recipe
        whole = Pieces.whole(recipe.readable.rows)
        if not process_group() or any(isinstance(codec, InMemory) for codec in recipe.readable.codecs):
            return [self._survey(whole, stop, stage, advance)]

        board = MessageBoard(f"first pass/{_topic(recipe, stop)}")
        frames = int(recipe.contents.starts[-1])
        tiles = min(max(frames // (16 * board.world_size * recipe.tile_rows), 1), TILES_A_STRETCH)
        stretches = whole.cut(tiles * recipe.tile_rows)[0]
        cuts = np.searchsorted(starts_of(stretches.rows), np.arange(board.world_size + 1) * frames // board.world_size)
        shares = [stretches.part(slice(*cuts[rank : rank + 2])) for rank in range(board.world_size)]

        def advance_and_pulse(rows: int) -> None:
            advance(rows)
            board.pulse()

        board.pulse()
        try:
            own = self._survey(shares[board.rank], stop, stage, advance_and_pulse)
        except BaseException:
            board.post(b"")  # the others will read this part, and meet the error themselves
            raise
        board.post(own.encode())
        parts = []
        for rank, share in enumerate(shares):
            if rank == board.rank:
                parts.append(own)
            elif message := board.receive(rank):
                parts.append(Part.decode(message))
                advance(int(share.rows.sum()))
            else:
                parts.append(self._survey(share, stop, stage, advance))
        return parts

    def _survey(self, wanted: Pieces, stop: int, stage: NormalizeStage | None, advance: Callable[[int], None]) -> Part:
        faults: list[Fault] = []
        bench = Workbench(self._recipe, self._reader, self._pool, faults.append)
        checksums = np.zeros(len(wanted.rows), np.uint64)
        for segment in self._recipe.segments(wanted, wanted.start, self._capacity) if len(checksums) else ():
            np.add.at(checksums, segment.owner, bench.read(segment, self._work, advance))
            bench.transform(stop)
            if stage:
                bench.accumulate(stage)
            if faults and self._recipe.contents.on_error == "raise":
                break
        return Part(wanted.sequence, checksums, bench.peak, faults, stage.take_sums() if stage else None)


def _topic(recipe: Recipe, stop: int) -> str:
    """Equal only where ranks would find the same, so it includes each file's path, size and time."""
    records: Records = recipe.contents.records
    files = [(os.path.realpath(file.path), file.size, file.modified) for file in records.files]
    digest = hashlib.sha256(ascii((files, records.ids, recipe.dtype, recipe.contents.on_error, stop)).encode())
    digest.update(records.table.tobytes())
    for stage in recipe.stages:
        digest.update(stage.describe().encode())
        if isinstance(stage, NormalizeStage):
            digest.update(stage.groups.tobytes())
            digest.update(stage.moments.mean.tobytes() + stage.moments.variance.tobytes() if stage.moments else b"")
    # Columns of a table, or arrays of a file, may lie at the same offsets of different spools.
    with FileSession() as session, suppress(DataError):
        digest.update(recipe.readable[0].read(session, 0, 1).tobytes())
    return digest.hexdigest()
