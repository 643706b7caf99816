"""Checks of arguments. Kernels are given bare addresses, so nothing may get past these."""

import math
import operator
import reprlib
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any

import numpy as np

from streamer.device import Array
from streamer.engine.interface import EngineMemory
from streamer.errors import ConfigError, DataError

Shape = tuple[int, ...]


def plain(value: Any) -> Any:
    """Python's number for an array with no axes, which is what CuPy's reductions and `load_params` give."""
    return value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value


def number(name: str, value: Any, least: float = -math.inf, below: float = math.inf) -> float:
    value = plain(value)
    if not (type(value) is float or isinstance(value, Real)) or not (
        math.isfinite(value) and least <= float(value) < below
    ):
        limits = (f" from {least:g}" if least > -math.inf else "") + (f", below {below:g}" if below < math.inf else "")
        raise ConfigError(f"{name}: expected a finite number{limits}, found {reprlib.repr(value)}.")
    return float(value)


def whole_number(name: str, value: Any, least: int, below: int = 1 << 63) -> int:
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, int | Integral) or not least <= int(value) < below:
        limit = f" to {below - 1:,}" if below != 1 << 63 else ""
        raise ConfigError(f"{name}: expected a whole number from {least}{limit}, found {reprlib.repr(value)}.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value := plain(value), Integral):
        raise ConfigError(f"{name}: expected True or False, found {describe(value)}.")
    return bool(value)


def as_shape(value: Any) -> Shape:
    try:
        shape = tuple(map(operator.index, value if isinstance(value, tuple | list) else [value]))
        if min(shape, default=0) >= 0:
            return shape
    except TypeError:
        pass
    raise ConfigError(f"expected a shape such as (256, 40), found {reprlib.repr(value)}.")


def describe(value: object) -> str:
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    name = kind.__name__ if library == "builtins" else f"{library}.{kind.__name__}"
    device = getattr(value, "device", None) if hasattr(value, "__dlpack__") else None
    return name if device is None else f"{name} on {device}"


def advice(value: object, otherwise: str = "") -> str:
    """A sentence to append for a value that is no array. A blob and its parts have their own."""
    return str(getattr(type(value), "ARRAY_ADVICE", otherwise))


class ArrayChecks:
    """Refuses arrays of the wrong device, dtype or shape, and outputs that overlap their inputs."""

    def __init__(self, memory: EngineMemory, dtype: np.dtype[Any]) -> None:
        self._memory, self._dtype = memory, dtype

    def on_device(self, name: str, array: Array) -> None:
        if not self._memory.owns(array):
            raise DataError(
                f"{name}: expected a {self._memory.xp.__name__} array on the device {self._memory.device.name}, "
                f"found {describe(array)}.{advice(array, ' Convert it with engine.asarray.')}"
            )

    def input(self, name: str, array: Array, shape: Shape | None = None) -> None:
        self.on_device(name, array)
        if array.dtype != self._dtype:
            raise DataError(
                f"{name}: expected the engine's dtype {self._dtype}, found {array.dtype}. "
                "Convert it with engine.asarray(array, engine.dtype)."
            )
        if shape is not None and array.shape != shape:
            raise DataError(f"{name}: expected shape {shape}, found {array.shape}.")

    def matrix(self, name: str, array: Array) -> None:
        self.input(name, array)
        if array.ndim != 2:
            raise DataError(f"{name}: expected a matrix, found shape {array.shape}.")

    def output(self, name: str, array: Array, shape: Shape | None = None) -> None:
        self.input(name, array, shape)
        writable(name, array)

    def apart(self, name: str, written: Array, **others: Array | None) -> None:
        """Refuse any memory in common."""
        for other_name, other in others.items():
            if other is not None and self._overlap(written, other):
                raise DataError(f"{name} is written, so it can't share memory with {other_name}. Copy one of them.")

    def apart_or_same(self, name: str, written: Array, **others: Array | None) -> None:
        """As `apart`, but an operation may work in place."""
        address = self._memory.address
        for other_name, other in others.items():
            if other is None or other is written or not self._overlap(written, other):
                continue
            steps = zip(written.shape, written.strides, other.strides, strict=True)
            if address(written) != address(other) or any(size > 1 and ours != theirs for size, ours, theirs in steps):
                raise DataError(f"{name} overlaps {other_name} without being the same view of it. Copy one of them.")

    def _overlap(self, a: Array, b: Array) -> bool:
        # Bounds are quick to compare, but blocks of columns of one matrix lie within each other's.
        return bool(self._memory.xp.may_share_memory(a, b) and np.shares_memory(self._outline(a), self._outline(b)))

    def _outline(self, array: Array) -> Array:
        """A NumPy array at the same addresses, which is never read. NumPy finds overlaps by arithmetic alone."""
        layout = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str, "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=layout | {"data": (self._memory.address(array), True)}))


def is_writable(array: Array) -> bool:
    repeats = 0 in array.strides and any(n > 1 and not step for n, step in zip(array.shape, array.strides, strict=True))
    return not (repeats and array.size) and (not isinstance(array, np.ndarray) or array.flags.writeable)


def writable(name: str, array: Array) -> None:
    if not is_writable(array):
        raise DataError(f"{name} is written, but this array is read-only or broadcast. Copy it.")
