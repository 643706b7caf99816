"""The `Loader` class."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import cached_property
from numbers import Integral
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from streamer.config import LoaderOptions, read_job, takes_options
from streamer.corpus import Corpus
from streamer.device import Array, usable_cores
from streamer.device.cpu import CpuDevice
from streamer.device.handover import handover_for
from streamer.errors import ConfigError, StreamerError, counted, warn
from streamer.loader import plan, production
from streamer.loader.feed import Feed
from streamer.loader.from_config import load_job
from streamer.loader.maker import Batch, BatchMaker
from streamer.loader.state import StateFormat
from streamer.sampling import AnchorRule, Cursor, Run, Schedule, find_anchors, resolve_ranks
from streamer.sampling.cursor import EPOCH_LIMIT, Progress
from streamer.store import Store

_NO_DATALOADER = (
    "a Loader can't be indexed, or run inside a DataLoader worker, where every worker would yield every sample. "
    "Iterate the loader directly: it makes its own batches. loader.batch(k) gives one of them."
)


class NoSuchBatchError(ConfigError, IndexError):
    pass


class StaleIteratorError(StreamerError, RuntimeError):
    pass


class Loader:
    """Batches of context windows and their targets. Each pass over it is one epoch."""

    @takes_options(LoaderOptions)
    def __init__(self, store: Store | Corpus, **options: Any) -> None:
        self.options = LoaderOptions.checked(options)
        if not isinstance(store, Store | Corpus):
            raise ConfigError(
                f"expected a Store or a Corpus, found {type(store).__name__}. For YAML, use Loader.from_yaml."
            )
        self.store = store.load() if isinstance(store, Corpus) else store
        self.store._open_arrays()

        self._spec = plan.gather_spec(self.store, self.options)
        self._anchors = plan.sample_anchors(self.store, self.options, self._spec)
        forms = plan.batch_forms(self._spec, self.options.layout)
        handover = handover_for(self.store._device, self.options.framework)
        self._maker = BatchMaker(self.store, self._spec, self._anchors, forms, handover)
        self._state_format = StateFormat(self.store, self.options, self._spec, self.num_samples)
        self._cursor = Cursor()
        if self.options.rank is not None and self.options.world_size is not None:
            self._schedule()  # refuses what can't be dealt out now, not at the first pass

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str], **loader_options: Any) -> Self:
        """Open, load and batch as a YAML file says. `loader_options` override its `loader` block."""
        job = read_job(path)
        options = LoaderOptions.checked(dict(job.loader) | loader_options)
        return cls(load_job(job), **dict(options))

    @property
    def num_samples(self) -> int:
        """Samples an epoch, over all ranks, before `drop_last`."""
        return self._anchors.count

    @property
    def epoch(self) -> int:
        return self._cursor.epoch

    @property
    def sampler(self) -> Self:
        """For trainers that call `loader.sampler.set_epoch`."""
        return self

    def __len__(self) -> int:
        """Batches in a whole epoch on this rank."""
        return self._schedule().steps

    def __iter__(self) -> Iterator[Batch]:
        store, current_stream = self.store, self._maker.handover.current_stream
        progress = self._begin_pass()
        while progress.step < progress.schedule.steps:
            stream = current_stream()
            with closing(self._slabs(progress)) as slabs:
                for slab in slabs:
                    for batch in slab:
                        # What was made on another stream is made again, which is safe and seldom needed.
                        if progress.superseded or store._arrays is None or current_stream() != stream:
                            break
                        progress.step += 1
                        yield batch
                    else:
                        continue
                    break
            if progress.superseded:
                raise StaleIteratorError(
                    "this iterator is out of date: the loader has since begun another pass, or was reshuffled or "
                    "moved. Call iter(loader) again; for two passes at once, make two loaders on the store."
                )

    def __getitem__(self, index: object) -> NoReturn:
        """Only so that `DataLoader(loader)` gets an explanation."""
        raise ConfigError(_NO_DATALOADER)

    def _begin_pass(self) -> Progress:
        self.store._open_arrays()
        torch_data = sys.modules.get("torch.utils.data")
        if torch_data is not None and torch_data.get_worker_info() is not None:
            raise ConfigError(_NO_DATALOADER)
        if (
            self._cursor.abandoned
            and self.options.shuffle
            and resolve_ranks(self.options.rank, self.options.world_size)[1] > 1
        ):
            warn(
                f"epoch {self.epoch} was abandoned, so this pass begins the next; ranks may be out of step. "
                "Call set_epoch or reshuffle on every rank."
            )
        progress = self._cursor.begin(self._schedule)
        if not len(self):
            warn(f"drop_last leaves no batch, since an epoch has only {counted(self.num_samples, 'sample')}.")
        return progress

    def _schedule(self, start: int = 0) -> Schedule:
        options = self.options
        ranks = resolve_ranks(options.rank, options.world_size)
        return Schedule(self.num_samples, options.batch_size, options.drop_last, *ranks, start)

    def _slabs(self, progress: Progress) -> production.Slabs:
        remainder = (self._maker, self.epoch, progress.schedule, progress.step, self.options.batch_size)
        if self.store._device.index is None:
            return production.threaded_slabs(*remainder, self.options.threads or usable_cores())
        return production.launched_slabs(*remainder)

    def reshuffle(self) -> None:
        """Move to the start of the next epoch, unless none of this one has been delivered."""
        self._cursor.reshuffle()

    def set_epoch(self, epoch: int) -> None:
        """Move to the start of an epoch. A position just restored within that epoch is kept."""
        if not isinstance(epoch, Integral) or not 0 <= epoch < EPOCH_LIMIT:
            raise ConfigError(f"epoch: expected a whole number from 0 to {EPOCH_LIMIT - 1:,}, found {epoch!r}.")
        self._cursor.set_epoch(int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches delivered so far, as a small JSON-safe dict."""
        return self._state_format.write(*self._cursor.resume_point())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass start where `state` was saved, under any batch size or number of ranks."""
        self._cursor.move(*self._state_format.read(state))

    def batch(self, k: int) -> Batch:
        """Batch k of the current epoch. The loader's position doesn't change."""
        return self._maker.make_one(self.epoch, self._run(k))

    def index_matrix(self, k: int) -> NDArray[np.int64]:
        """The (B, W) frame numbers of batch k, counted through `store.corpus`; -1 is a zero pad."""
        from streamer.kernels.cpu.gather import window_frames

        with CpuDevice().activate():
            return window_frames(self._spec, self._anchors, self.epoch, self._run(k))

    def _run(self, k: int) -> Run:
        schedule = self._schedule()
        if not isinstance(k, Integral) or not 0 <= k < schedule.steps:
            raise NoSuchBatchError(f"expected a batch number from 0 to {schedule.steps - 1:,}, found {k!r}.")
        return schedule.run(int(k), 1)

    def feed(self) -> Feed:
        """Fixed arrays that `step()` overwrites with each full batch from this loader's position on.

        A step can be captured in a CUDA graph. The feed and this loader move independently.
        """
        ranks = resolve_ranks(self.options.rank, self.options.world_size)
        feed = Feed(self._maker, self._state_format, self.num_samples, self.options.batch_size, *ranks)
        feed.load_state_dict(self.state_dict())
        return feed

    def sequences(self) -> Iterator[tuple[str, Array, Array | None]]:
        """`(id, x, y)` for each sequence in order, with a row for every frame and no dropout."""
        contents = self.store.corpus._contents
        for id, start, rows in zip(
            contents.records.ids, contents.starts.tolist(), contents.records.rows.tolist(), strict=False
        ):
            batch = self._sequence_maker.make_one(0, Run(start, 0, rows, 1))
            x, y = (batch, None) if self._spec.targets == "none" else batch
            yield id, x, y

    @cached_property
    def _sequence_maker(self) -> BatchMaker:
        every_frame = find_anchors(self.store.corpus._contents.starts, AnchorRule())
        spec = plan.whole_sequence_spec(self._spec)
        return BatchMaker(self.store, spec, every_frame, self._maker.forms, self._maker.handover)

    def __repr__(self) -> str:
        return (
            f"<Loader: {self.num_samples:,} samples in batches of {self.options.batch_size:,} on {self.store.device}>"
        )
