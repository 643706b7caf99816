"""Single batches of an epoch, and the frames that they are made of."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.corpus import Contents
from streamer.device.cpu import CpuDevice
from streamer.kernels import GatherSpec, OutputSpec
from streamer.loader.maker import Batch, BatchMaker, LoadedChunk
from streamer.loader.providers import ChunkProvider, RankEpoch
from streamer.sampling import BatchRun


class EpochView(NamedTuple):
    """One rank's epoch, as a loader's provider and maker give it."""

    contents: Contents
    spec: GatherSpec
    maker: BatchMaker
    provider: ChunkProvider
    when: RankEpoch

    def serve(self, place: int) -> LoadedChunk:
        return self.provider.serve(self.when, place)

    def peek(self, place: int) -> LoadedChunk:
        return self.provider.peek(self.when, place)

    def batch(self, run: BatchRun, chunk_at: Callable[[int], LoadedChunk]) -> Batch:
        """The first of a run."""
        tokens = {}
        if self.maker.token_tracks:
            anchors = self.frames(run, OutputSpec(track="frames", stored=None, dtype="int64", width=1))[:, 0]
            sequences = np.searchsorted(self.contents.starts, anchors, side="right") - 1
            for name in self.maker.token_tracks:
                starts = self.contents.tracks[name].starts
                tokens[name] = int((starts[sequences + 1] - starts[sequences]).max(initial=1))
        return self.maker.make_one(chunk_at, self.when.epoch, run, tokens)

    def frames(self, run: BatchRun, output: OutputSpec) -> NDArray[np.int64]:
        """The frame of each tap of that batch, counted through the corpus, or -1 for a pad. Nothing is read."""
        # Imported here, so that most GPU runs never load Numba.
        from streamer.kernels.cpu.gather import locate
        from streamer.kernels.cpu.outputs import tap_frames

        place, parts, stop = run.place, [], run.place + run.rows
        with CpuDevice().activate():
            while place < stop:
                anchors = self.provider.anchors_at(self.when, place)
                rows = min(stop, anchors.origin + anchors.count) - place
                spans = locate(self.spec, anchors, self.when.epoch, BatchRun(place, 0, rows, 1))
                parts.append(tap_frames(output, spans))
                place += rows
            return np.concatenate(parts)
