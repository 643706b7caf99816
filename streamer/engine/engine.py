"""The `Engine` class."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamer.device import Array
from streamer.engine import params
from streamer.engine.blob import Blob
from streamer.engine.checks import describe, number, whole_number
from streamer.engine.elementwise import ElementwiseOperations
from streamer.engine.interface import DrawKey
from streamer.engine.lattice import Lattice
from streamer.engine.matrices import MatrixOperations
from streamer.engine.random import RandomOperations
from streamer.engine.softmax import SoftmaxOperations
from streamer.errors import ConfigError, DataError


class Engine(RandomOperations, ElementwiseOperations, MatrixOperations, SoftmaxOperations):
    """What the array module `xp` lacks for training, or does in several passes.

    Arrays are plain CuPy or NumPy arrays with a row a sample, and any strides. On a GPU, work is queued on
    the current stream. Use an engine from one thread and one stream at a time.
    """

    def __init__(self, device: str = "auto", dtype: DTypeLike = "float32", seed: int = 0) -> None:
        self._next_draw = DrawKey(whole_number("seed", seed, 0, 1 << 64), 0)
        super().__init__(device, dtype)

    def gaussian_filter(
        self, ref: Array, values: Array, std: Any, normalize: bool = True, out: Array | None = None
    ) -> Array:
        """Average `values` over the points whose features `ref` are near, with a Gaussian of width `std`.

        Shapes are (N, d) and (N, c), or (d, H, W) and (c, H, W). For gradients or reuse, make a `Lattice`.
        """
        return Lattice(self, ref, std).filter(values, normalize, out)

    def save_params(self, path: str | os.PathLike[str], mapping: Mapping[str, Any]) -> None:
        """Write named arrays, blobs, numbers and strings as HDF5. An interrupted save leaves the old file whole."""
        if not isinstance(mapping, Mapping):
            raise ConfigError(f"expected a mapping from names to arrays, found {describe(mapping)}.")
        values: dict[str, params.Value] = {}
        for name, value in mapping.items():
            try:
                if isinstance(value, Blob):
                    value = value.data.read()
                values[name] = value if isinstance(value, str) else self.to_numpy(value)
            except DataError as error:
                raise DataError(f"can't save {name!r}: {error}") from None
        params.write(path, values)

    def load_params(self, path: str | os.PathLike[str], device: bool = True) -> dict[str, Any]:
        """Read what `save_params` wrote, or an npz file. Arrays keep their dtypes; `device=False` gives NumPy's."""
        return {
            name: self.asarray(value, value.dtype) if device and not isinstance(value, str) else value
            for name, value in params.read(path).items()
        }

    def check_gradient(
        self, function: Callable[[Array], tuple[Any, Array]], x: Array, step: float = 1e-6, samples: int | None = 200
    ) -> float:
        """The relative error of a gradient against central differences: about 1e-8 if it is right.

        `function(x)` returns `(loss, gradient)`; a loss that is an array is summed. Up to `samples` elements of
        x, or all for None, are moved in place. After each call x is put back, so the function may overwrite it,
        and so are this engine's random numbers.
        """
        if self.dtype != np.float64:
            raise ConfigError("float32 is too coarse for finite differences. Use Engine(dtype='float64').")
        self._check.output("x", x)
        step = number("step", step, 0)
        count = x.size if samples is None else min(whole_number("samples", samples, 1), x.size)
        chosen = np.random.default_rng(self.seed).choice(x.size, count, replace=False)
        values = self.to_numpy(x).ravel()[chosen]
        if (stuck := values[values + step == values - step]).size:
            raise ConfigError(f"step: {step:g} is too small to move {stuck[0]:g}, an element of x.")

        def put_back() -> None:
            x[...], self._next_draw = original, first_draw

        def evaluate() -> tuple[float, Array]:
            result = function(x)
            if not isinstance(result, tuple) or len(result) != 2:
                raise ConfigError(f"expected the function to return (loss, gradient), found {describe(result)}.")
            return float(self.to_numpy(result[0]).sum()), result[1]

        def loss_with(element: int, value: float) -> float:
            put_back()
            x[tuple(map(int, np.unravel_index(element, x.shape)))] = value
            return evaluate()[0]

        with self.activate():
            original, first_draw = x.copy(), self._next_draw
            try:
                gradient = evaluate()[1]
                self._check.input("the gradient", gradient, x.shape)
                claimed = self.to_numpy(gradient).ravel()[chosen]
                moves = zip(chosen.tolist(), (values + step).tolist(), (values - step).tolist(), strict=True)
                found = np.array([(loss_with(at, up) - loss_with(at, down)) / (up - down) for at, up, down in moves])
            finally:
                put_back()
        if not np.isfinite([claimed, found]).all():
            return float("inf")
        size = max(np.linalg.norm(claimed), np.linalg.norm(found))
        return float(np.linalg.norm(claimed - found) / size) if size else 0.0

    def __repr__(self) -> str:
        return f"<Engine: {self.dtype} on {self.device}, seed {self.seed}>"
