"""The `Store` class."""

from dataclasses import dataclass
from typing import Self

from streamer.config import Transform
from streamer.corpus import Corpus
from streamer.device import Device
from streamer.errors import StreamerError, format_bytes
from streamer.kernels import Kernels, Sources
from streamer.store.statistics import Statistics


@dataclass(eq=False, repr=False, kw_only=True)
class Store:
    """Checked and transformed frames in device memory. `corpus.load` makes one; loaders share it."""

    # The sequences that survived loading.
    corpus: Corpus
    # Features a frame, after the transforms.
    dim: int
    dtype: str
    transforms: tuple[Transform, ...]
    # What the normalisations used, or None if there are none.
    stats: Statistics | None
    # File bytes read for the frames.
    bytes_read: int
    # Device memory that the frames and labels take.
    nbytes: int

    _device: Device
    _kernels: Kernels
    _arrays: Sources | None
    _peak: float
    _fingerprint: dict[str, object]

    @property
    def device(self) -> str:
        """`cpu` or `cuda:N`."""
        return self._device.name

    @property
    def resident(self) -> bool:
        return True

    @property
    def num_frames(self) -> int:
        return self.corpus.num_frames

    @property
    def num_classes(self) -> int | None:
        return self.corpus.num_classes

    @property
    def closed(self) -> bool:
        return self._arrays is None

    def close(self) -> None:
        """Free the memory. Batches already delivered stay valid."""
        self._arrays = None

    def _open_arrays(self) -> Sources:
        """The frames and the labels."""
        if (arrays := self._arrays) is None:
            raise StreamerError("the store is closed. Load the corpus again, and make a new Loader.")
        return arrays

    def __getstate__(self) -> dict[str, object]:
        if self._device.index is not None:
            raise StreamerError("a store on a GPU can't be pickled. Send the corpus, and load it in that process.")
        return self.__dict__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"{format_bytes(self.nbytes)} on {self.device}"
        return f"<Store: {self.num_frames:,} frames of {self.dim} {self.dtype}, {state}>"
