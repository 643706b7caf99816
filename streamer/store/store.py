"""The `Store` class."""

from dataclasses import dataclass
from typing import Self

from streamer.config import Transform
from streamer.corpus import Corpus
from streamer.device import Device
from streamer.errors import StreamerError, format_bytes
from streamer.kernels import Kernels, Sources
from streamer.store.statistics import Statistics
from streamer.store.streaming import CLOSED, FrameStream, Tally


@dataclass(eq=False, repr=False, kw_only=True)
class Store:
    """Checked and transformed frames, in device memory or streamed through it. `corpus.load` makes one."""

    # The sequences that survived loading.
    corpus: Corpus
    # Features a frame, after the transforms.
    dim: int
    dtype: str
    transforms: tuple[Transform, ...]
    # What the normalisations used, or None if there are none.
    stats: Statistics | None
    # False if the frames exceed the budget, so that each loader reads them in chunks.
    resident: bool
    # Device memory that the frames and labels take; if they are streamed, at most this for each loader.
    nbytes: int

    _device: Device
    _kernels: Kernels
    _frames: Sources | FrameStream | None
    _bytes_read: Tally
    _peak: float
    _fingerprint: dict[str, object]

    @property
    def device(self) -> str:
        """`cpu` or `cuda:N`."""
        return self._device.name

    @property
    def bytes_read(self) -> int:
        """File bytes read for the frames so far."""
        return self._bytes_read.value

    @property
    def num_frames(self) -> int:
        return self.corpus.num_frames

    @property
    def num_classes(self) -> int | None:
        return self.corpus.num_classes

    @property
    def closed(self) -> bool:
        return self._frames is None

    def close(self) -> None:
        """Free the memory. Batches already delivered stay valid."""
        frames, self._frames = self._frames, None
        if isinstance(frames, FrameStream):
            frames.close()

    def _open(self) -> Sources | FrameStream:
        if (frames := self._frames) is None:
            raise StreamerError(CLOSED)
        return frames

    def _arrays(self) -> Sources:
        """The frames and the labels of a resident store."""
        arrays = self._open()
        assert isinstance(arrays, Sources)
        return arrays

    def _stream(self) -> FrameStream:
        stream = self._open()
        assert isinstance(stream, FrameStream)
        return stream

    def __getstate__(self) -> dict[str, object]:
        if self._device.index is not None:
            raise StreamerError("a store on a GPU can't be pickled. Send the corpus, and load it in that process.")
        return self.__dict__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = f"{'' if self.resident else 'streamed through '}{format_bytes(self.nbytes)} on {self.device}"
        state = "closed" if self.closed else state
        return f"<Store: {self.num_frames:,} frames of {self.dim} {self.dtype}, {state}>"
