"""Epochs whose samples the host lists: those of whole sequences, and a streamed store's crops and events.

The order is the same resident and streamed. Here a place counts one rank's samples, from the start of its pass.
"""

from bisect import bisect
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamer.config import LoaderOptions
from streamer.distributed.ranks import resolve_ranks
from streamer.errors import ConfigError, counted, examples, format_bytes
from streamer.kernels import GatherSpec
from streamer.kernels.tiles import Integers, group_bounds
from streamer.loader.epoch import EpochView
from streamer.loader.listed_slabs import BatchShapes, ListedBatches
from streamer.loader.lookups import padded_rows, piece_margin, reads_whole_sequences, sequences_of, whole_rows
from streamer.loader.maker import Batch, BatchMaker, LoadedChunk
from streamer.loader.providers import NO_CHUNK, OneChunk, RankEpoch
from streamer.loader.read_ahead import ChunkRequest, ReadAhead
from streamer.sampling import Anchors, AnySchedule, CutSchedule, Moves, Schedule
from streamer.sampling.anchors import joined_ranges
from streamer.sampling.buckets import BatchLimits, Buckets
from streamer.sampling.chunks import MOST_LISTED, refuse_long_epoch
from streamer.store import Store
from streamer.store.streaming import StreamPlan


class RankList(NamedTuple):
    """One rank's pass."""

    # The epoch, the ranks and the start.
    key: tuple[RankEpoch, int]
    samples: Integers
    shapes: BatchShapes
    # The first place of each chunk, then the number of places.
    chunks: Integers


class BucketedEpoch(NamedTuple):
    """The sample and the key of each place, over all ranks, and the start of each batch."""

    epoch: int
    samples: Integers
    keys: Integers
    cuts: Integers


class ListedSamples:
    """Lists each epoch's samples, and gives their chunks. Each sample is a row of the anchors' table."""

    def __init__(
        self, store: Store, spec: GatherSpec, anchors: Anchors, options: LoaderOptions, chunks: OneChunk | ReadAhead
    ) -> None:
        self.samples, self.chunks, contents = anchors.places, chunks, store.data.contents
        self._store, self._spec, self._anchors, self._options = store, spec, anchors, options
        refuse_long_epoch(options.epoch_size or 0, MOST_LISTED)
        self._sequences = sequences_of(anchors, contents)
        self._frames = anchors.sequences[:, 3] + 1 - anchors.sequences[:, 2]
        whole = {output.track for output in spec.outputs if output.addressing == "tokens"}
        self._rows = {name: whole_rows(anchors, contents, name)[1] for name in whole}
        self._padded = -(self._frames // -options.pad_multiple) * options.pad_multiple
        if options.max_frames:
            self._refuse_long_sequences(options.max_frames)
        if isinstance(chunks, ReadAhead) and isinstance(store.data.rows, StreamPlan):
            self._chunk_rows, self._held = store.data.rows.chunk_rows, self._held_rows(store.data.rows)
        # The samples to be bucketed and their keys, which only balance changes from one epoch to the next.
        self._drawn: tuple[Integers, Integers, Buckets] | None = None
        self._latest: BucketedEpoch | None = None
        self._lists: list[RankList] = []

    def _refuse_long_sequences(self, max_frames: int) -> None:
        if (multiple := self._options.pad_multiple) > max_frames:
            raise ConfigError(
                f"max_frames is {max_frames:,}, but pad_multiple pads every sequence to {multiple:,} or more."
            )
        if len(long := np.flatnonzero(self._padded > max_frames)):
            long, options = long[np.argsort(-self._frames[long], kind="stable")], self._options
            ids = [self._store.data.contents.records.ids[i] for i in self._sequences[long].tolist()]
            limit = max_frames - max_frames % options.pad_multiple + 2 * options.trim
            raise ConfigError(
                f"max_frames is {max_frames:,}, which {counted(len(ids), 'sequence')} would exceed alone "
                f"({examples(ids)}); the longest takes {self._padded[long[0]]:,} frames. Raise `max_frames`, or leave "
                f"them out with corpus.subset(max_length={limit})."
            )

    def _held_rows(self, stream: StreamPlan) -> Integers:
        """What each sample takes of a chunk."""
        held = stream.plan.contents.records.rows[self._sequences]
        if not reads_whole_sequences(self._spec, stream.plan.contents):
            held = np.minimum(held, piece_margin(self._spec, stream.plan.reach) + 1)
        if (rows := int(held.max())) > stream.chunk_rows:
            raise ConfigError(
                f"a budget of {format_bytes(stream.budget)} can't hold two chunks with a sample of {rows:,} frames. "
                f"Raise `budget` to at least {stream.budget_for(rows):,} bytes, or use shorter samples."
            )
        return np.asarray(held)

    def ranks(self, options: LoaderOptions) -> tuple[int, int]:
        if isinstance(self.chunks, OneChunk):
            return self.chunks.ranks(options)
        return resolve_ranks(options.rank, options.world_size)

    def order(self, options: LoaderOptions, margin: object = None) -> dict[str, Any] | None:
        return self.chunks.order(options) if isinstance(self.chunks, OneChunk) else None

    def in_use(self) -> AbstractContextManager[None]:
        return self.chunks.in_use()

    def schedule(self, options: LoaderOptions, epoch: int, start: int = 0) -> AnySchedule:
        if options.max_frames:
            return CutSchedule(self._bucketed(epoch).cuts, options.drop_last, *self.ranks(options), start)
        return Schedule(self.samples, options.batch_size, options.drop_last, *self.ranks(options), start)

    def _picked(self, epoch: int, places: Integers, shuffles: bool) -> tuple[Integers, Integers]:
        """The samples at these places of the resident order, and their keys."""
        samples, cycles = places, 0 * places
        if shuffles or self._anchors.classes is not None:
            # Imported here, so that most GPU runs never load Numba.
            from streamer.kernels.cpu.samples import pick

            samples, cycles = pick(self._spec, self._anchors, epoch, places)
        return samples, self._sequences[samples] + (cycles << 32) if self._options.unit == "sequence" else places

    def _bucketed(self, epoch: int) -> BucketedEpoch:
        if self._latest is None or self._latest.epoch != epoch:
            if self._drawn is None or self._anchors.classes is not None:
                samples, keys = self._picked(epoch, np.arange(self.samples), shuffles=False)
                limits = BatchLimits(self._options.max_frames or 0, self._options.size_limit)
                self._drawn = samples, keys, Buckets(self._padded[samples], limits)
            samples, keys, buckets = self._drawn
            order, cuts = buckets.batches(self._spec.seed if self._spec.shuffle else None, epoch)
            self._latest = BucketedEpoch(epoch, samples[order], keys[order], cuts)
        return self._latest

    def list_of(self, maker: BatchMaker, when: RankEpoch, schedule: AnySchedule) -> RankList:
        """Two are kept, since `batch(k)` counts from the epoch's start and a resumed pass doesn't."""
        key = when, schedule.position(0)
        if found := [each for each in self._lists if each.key == key]:
            return found[0]
        firsts, rows = schedule.batches()
        bounds = np.append(0, np.cumsum(rows))
        batches = np.repeat(np.arange(len(rows)), rows)
        in_batch = np.arange(len(batches)) - bounds[batches]
        places = firsts[batches] + in_batch
        if self._options.max_frames:
            bucketed = self._bucketed(when.epoch)
            samples, keys = bucketed.samples[places], bucketed.keys[places]
        else:
            samples, keys = self._picked(when.epoch, places, self._spec.shuffle)

        numbers, chunks = samples, np.array([0, len(samples)])
        if isinstance(self.chunks, ReadAhead):
            chunks = np.array(group_bounds(self._held[samples], self._chunk_rows))
            numbers = joined_ranges(0 * chunks[1:], np.diff(chunks))
        picks = np.column_stack([numbers, keys, batches, in_batch])
        contents, padded = self._store.data.contents, {}
        frames = np.maximum.reduceat(self._frames[samples], bounds[:-1])
        for name, lengths in self._rows.items():
            track = contents.tracks.get(name, contents.frames)
            longest = frames if track.is_aligned else np.maximum.reduceat(lengths[samples], bounds[:-1])
            padded[name] = padded_rows(track, longest, frames, self._options.pad_multiple)
        self._lists = [*self._lists[-1:], RankList(key, samples, BatchShapes(maker, picks, bounds, padded), chunks)]
        return self._lists[-1]

    def anchors_of(self, listed: RankList, first: int, stop: int) -> Anchors:
        """The samples at these places, where their crops and their jitter put them."""
        from streamer.kernels.cpu.samples import spans_of

        samples, keys, events = listed.samples[first:stop], listed.shapes.picks[first:stop, 1], self._anchors.events
        spans = spans_of(self._spec, self._anchors, listed.key[0].epoch, samples, keys, len(samples))
        anchors = Anchors.singly(spans[:, 0], spans[:, 1], spans[:, 2], None if events is None else events[samples])
        return replace(anchors, origin=first)

    def _request(self, listed: RankList, place: int) -> ChunkRequest:
        number = int(np.searchsorted(listed.chunks, place, side="right")) - 1
        anchors = partial(self.anchors_of, listed, *listed.chunks[number : number + 2].tolist())
        return ChunkRequest((id(self), listed.key, number), replace(self._spec, moves=Moves()), anchors)

    def chunk_at(self, listed: RankList, place: int, serves: bool) -> LoadedChunk:
        """A pass is served, and moves on to this chunk. Other callers leave the pass undisturbed."""
        if isinstance(self.chunks, OneChunk):
            return self.chunks.serve(listed.key[0], place)
        if not serves:
            return self.chunks.peek(self._request(listed, place)).loaded
        stop = listed.chunks.item(np.searchsorted(listed.chunks, place, side="right"))
        following = self._request(listed, stop) if stop < len(listed.samples) else self._first_of_next(listed)
        return self.chunks.serve(self._request(listed, place), following).loaded

    def _first_of_next(self, listed: RankList) -> ChunkRequest | None:
        when = listed.key[0].following
        with suppress(ConfigError):  # which that epoch will raise itself
            if (schedule := self.schedule(self._options, when.epoch)).steps:
                return self._request(self.list_of(listed.shapes.maker, when, schedule), 0)
        return None

    def loaded(self, listed: RankList, place: int) -> "ListedSamples":
        """Over the samples of that place's chunk. Its crops stay as they are, since it holds no other frames."""
        chunk = self.chunks
        if isinstance(chunk, OneChunk):
            return ListedSamples(self._store, self._spec, self._anchors, self._options, chunk)
        if not len(listed.samples):
            raise ConfigError(NO_CHUNK)
        with chunk.in_use():
            filled = chunk.peek(request := self._request(listed, place))
        anchors = replace(request.anchors(), origin=0)
        return ListedSamples(self._store, request.spec, anchors, self._options, OneChunk.lent(self._store, filled))


class ListedView:
    """One rank's pass through a listed epoch. It does what `EpochView` does for a computed one."""

    def __init__(self, maker: BatchMaker, provider: ListedSamples, when: RankEpoch, schedule: AnySchedule) -> None:
        self.schedule, self._maker, self._provider, self._epoch = schedule, maker, provider, when.epoch
        self._list = provider.list_of(maker, when, schedule)
        self._shapes, self._bounds = self._list.shapes, self._list.shapes.bounds

    def serve(self, place: int) -> LoadedChunk:
        return self._provider.chunk_at(self._list, place, serves=True)

    def peek(self, place: int) -> LoadedChunk:
        return self._provider.chunk_at(self._list, place, serves=False)

    def last_place(self, step: int) -> int:
        return self._bounds[step + 1] - 1

    def loaded(self, steps_done: int) -> ListedSamples:
        return self._provider.loaded(self._list, max(self._bounds[steps_done] - 1, 0))

    def slab(self, loaded: LoadedChunk, step: int, most: int, most_bytes: int) -> ListedBatches | None:
        before = self._shapes.bytes_before
        affordable = max(bisect(before, before[step] + most_bytes) - 1, step + 1)
        stop = min(step + most, affordable, bisect(self._bounds, loaded.stop) - 1)
        return ListedBatches(self._shapes, step, stop) if stop > step else None

    def batch(self, step: int, chunk_at: Callable[[int], LoadedChunk]) -> Batch:
        plan, (place, stop) = ListedBatches(self._shapes, step, step + 1), self._bounds[step : step + 2]
        slabs = plan.allocate()
        while place < stop:
            loaded = chunk_at(place)
            self._maker.fill(loaded, self._epoch, *plan.share(slabs, place, min(stop, loaded.stop)))
            place = loaded.stop
        return next(iter(plan.batches_of(slabs)))

    def spans(self, step: int) -> Integers:
        return self._provider.anchors_of(self._list, *self._bounds[step : step + 2]).sequences[:, 1:].T


AnyView = EpochView | ListedView
