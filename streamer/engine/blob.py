"""A parameter and its gradient, each kept on the host and on the device."""

from numbers import Integral
from typing import Any, Self

import numpy as np

from streamer.device import Array
from streamer.engine.arrays import ArrayOperations, as_array
from streamer.engine.checks import Shape, as_shape, describe, is_writable, writable
from streamer.errors import ConfigError, DataError


class MirroredArray:
    """One array with a host side and a device side. On a CPU they are the same array.

    A side is allocated, as zeros, when it is first used, and copied to only if the other was written last.
    Taking `.host` or `.device` counts as writing it, so take it again after using the other side.
    """

    ARRAY_ADVICE = " Pass its .device or .host."

    def __init__(self, engine: ArrayOperations, shape: Shape) -> None:
        self.shape = shape
        self._engine = engine
        # Each is keyed by whether the side is a GPU's.
        self._arrays: dict[bool, Array] = {}
        self._stale: set[bool] = set()
        self._lent: bool | None = None

    @property
    def host(self) -> Array:
        return self._take(device=False)

    @host.setter
    def host(self, value: Any) -> None:
        self._overwrite(as_array(value), device=False)

    @property
    def device(self) -> Array:
        return self._take(device=True)

    @device.setter
    def device(self, value: Any) -> None:
        self._overwrite(as_array(value), device=True)

    def read(self, device: bool = False) -> Array:
        """A side that is not to be written, which leaves both fresh. Only NumPy can enforce that."""
        array = self._refresh(self._side(device))
        if isinstance(array, np.ndarray):
            array = array.view()
            array.flags.writeable = False
        return array

    def _side(self, device: bool) -> bool:
        return device and not self._engine.backend.memory.is_host

    def _allocated(self, side: bool) -> Array:
        if side not in self._arrays:
            with self._engine.activate():
                self._arrays[side] = (self._engine.xp if side else np).zeros(self.shape, self._engine.dtype)
        return self._arrays[side]

    def _refresh(self, side: bool) -> Array:
        array = self._allocated(side)
        # The library that lent the other side may have written it at any time.
        if side in self._stale or (self._lent == (not side) and not self._stale):
            writable("the blob's memory", array)
            memory = self._engine.backend.memory
            (memory.upload if side else memory.download)(self._arrays[not side], array)
            self._stale.clear()
        return array

    def _take(self, device: bool) -> Array:
        side = self._side(device)
        array = self._refresh(side)
        self._stale = {not side}
        return array

    def _overwrite(self, value: Array, device: bool) -> None:
        if value.shape != self.shape:
            raise DataError(f"expected shape {self.shape}, found {value.shape}. set_value can change a blob's shape.")
        side = self._side(device)
        if value is not (array := self._allocated(side)):
            writable("the blob's memory", array)
            (self._engine.asarray if side else self._engine.to_numpy)(value, out=array)
        self._stale = {not side}

    def assign(self, value: Array) -> None:
        """Copy into the side where `value` is, or into a wrapped tensor, so that its owner sees the value at once."""
        self._overwrite(value, device=not isinstance(value, np.ndarray) if self._lent is None else self._lent)

    def adopt(self, array: Array, lent: bool = False) -> None:
        """Use `array` itself as one side. If it is `lent`, its owner may write it at any time."""
        side = not isinstance(array, np.ndarray)
        self._arrays[side], self._stale, self._lent = array, {not side}, side if lent else None


class Blob:
    """`data` and `grad`, with one shape and the engine's dtype. Give a shape, for zeros, or an array to copy."""

    ARRAY_ADVICE = " Pass its .data.device or .data.host."

    def __init__(self, engine: ArrayOperations, value: Any) -> None:
        if not isinstance(engine, ArrayOperations):
            raise ConfigError(f"expected an Engine, found {describe(engine)}.")
        self.engine = engine
        sizes = value if isinstance(value, tuple | list) else [value]
        if isinstance(value, tuple) or (sizes and all(isinstance(size, Integral) for size in sizes)):
            self._start(as_shape(value))
        else:
            array = as_array(value)
            self._start(array.shape)
            self.set_value(array)

    def _start(self, shape: Shape) -> None:
        self.data, self.grad = MirroredArray(self.engine, shape), MirroredArray(self.engine, shape)

    @classmethod
    def wrap(cls, engine: ArrayOperations, tensor: Any) -> Self:
        """A blob whose data is another library's memory, taken by DLPack with no copy."""
        if not hasattr(tensor, "__dlpack__"):
            raise DataError(f"expected an array or a tensor that supports DLPack, found {describe(tensor)}.")
        array = as_array(tensor)
        blob = cls(engine, array.shape)
        if not _can_hold(engine, array):
            raise DataError(
                f"can't wrap {describe(tensor)} with dtype {array.dtype}: the engine has {engine.dtype} on "
                f"{engine.device}. Blob(engine, tensor) makes a copy."
            )
        blob.data.adopt(array, lent=True)
        return blob

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.engine.dtype

    def get_value(self, borrow: bool = False, device: bool = False) -> Array:
        """A copy of the data, on the host or the device. With `borrow`, that side itself, which may be written."""
        if borrow:
            return self.data.device if device else self.data.host
        with self.engine.activate():
            return self.data.read(device).copy()

    def set_value(self, value: Any, borrow: bool = False) -> None:
        """Copy `value` into the data, in place. With `borrow`, keep the array itself if it suits the engine.

        Another shape starts the blob afresh: its gradient is zero, and it no longer shares or wraps memory.
        """
        array = as_array(value)
        if array.shape != self.shape:
            if not array.ndim:
                raise DataError(f"expected an array for {self!r}, found one number. Fill it with data.device.fill.")
            self._start(array.shape)
        if borrow and _can_hold(self.engine, array) and is_writable(array):
            self.data.adopt(array)
        else:
            self.data.assign(array)

    def share_data(self, other: "Blob") -> None:
        """Drop this blob's data, and use `other`'s from now on."""
        self.data = self._partner(other).data

    def share_grad(self, other: "Blob") -> None:
        """Drop this blob's gradient, and use `other`'s from now on."""
        self.grad = self._partner(other).grad

    def _partner(self, other: "Blob") -> "Blob":
        if not isinstance(other, Blob):
            raise ConfigError(f"expected a Blob, found {describe(other)}.")
        if (other.shape, other.dtype, other.engine.device) != (self.shape, self.dtype, self.engine.device):
            raise DataError(f"{self!r} can't share with {other!r}: the shape, dtype and device must agree.")
        return other

    def __repr__(self) -> str:
        return f"<Blob: {self.shape} {self.dtype} on {self.engine.device}>"


def _can_hold(engine: ArrayOperations, array: Array) -> bool:
    return array.dtype == engine.dtype and (isinstance(array, np.ndarray) or engine.backend.memory.owns(array))
