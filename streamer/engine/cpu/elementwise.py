"""The elementwise operations, each on one block of its arrays. cuda/elementwise.cu is their twin."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.device import Array
from streamer.engine.interface import DrawKey
from streamer.kernels.cpu.jit import kernel
from streamer.kernels.cpu.memory import address_of
from streamer.kernels.cpu.random import LANES, philox

BLOCK = 1 << 15
# Philox makes this many words at once.
RUN = 4 * LANES

# Whether an operation reads or writes each of its arrays.
_USES = {
    "rand": "w",
    "randn": "w",
    "bernoulli": "w r",
    "dropout": "rw rw",
    "add_scaled": "rw r",
    "logistic": "w r",
    "logistic_deriv": "w r r",
    "tanh_deriv": "w r r",
    "relu": "w r w",
    "adam": "rw r rw rw",
}
# Numba's loops vectorise only on contiguous blocks.
_FLAGS: dict[str, Any] = {"r": ["readonly"], "w": ["writeonly"], "rw": ["readwrite", "contig", "aligned"]}


@kernel
def _fill_words(words: NDArray[np.uint32], first: int, seed: Any, number: Any) -> None:
    low, high = number & np.uint64(0xFFFFFFFF), number >> np.uint64(32) | np.uint64(1 << 31)
    for at in range(0, len(words), RUN):
        group = (first + at) // 4
        philox(address_of(words, at), np.uint64(group & 0xFFFFFFFF), np.uint64(group >> 32), low, high, seed)


@kernel
def _mask(a: Array, uniform: Array, rate: Any, scale: Any) -> None:
    for i in range(len(a)):
        a[i] = a[i] * scale if uniform[i] >= rate else 0


@kernel
def _adam_loop(w: Array, gradient: Array, mean: Array, square: Array, numbers: tuple[Any, ...]) -> None:
    rate, mean_rate, square_rate, epsilon, least, zero = numbers
    for i in range(len(w)):
        new_mean = mean[i] + mean_rate * (gradient[i] - mean[i])
        new_square = square[i] + square_rate * (gradient[i] * gradient[i] - square[i])
        # A dead unit's averages would decay into denormals, which are very slow on some CPUs.
        mean[i] = zero if abs(new_mean) < least else new_mean
        square[i] = zero if new_square < least else new_square
        w[i] -= rate * new_mean / (np.sqrt(new_square) + epsilon)


class BlockOperations:
    """`run` cuts the arrays into blocks. The other methods are the operations, each on the block in hand."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._words = np.empty(BLOCK + 2 * RUN, np.uint32)
        self._reals = np.empty((2, len(self._words)), dtype)
        self._flags = np.empty(BLOCK, bool)
        self._draw, self._first = DrawKey(0, 0), 0

    def run(
        self, name: str, arrays: Sequence[Array | None], numbers: Sequence[float] = (), draw: DrawKey | None = None
    ) -> None:
        operation, uses = getattr(self, name), _USES[name]
        self._draw = draw or self._draw
        with np.errstate(all="ignore"):
            if all(array is None or array.flags.c_contiguous for array in arrays):
                flat: list[Array] = [None if array is None else array.reshape(-1) for array in arrays]
                for first in range(0, len(flat[0]), BLOCK):
                    self._first, block = first, slice(first, first + BLOCK)
                    operation(*[None if array is None else array[block] for array in flat], *numbers)
                return
            given = {i: (array, _FLAGS[uses.split()[i]]) for i, array in enumerate(arrays) if array is not None}
            operands, flags = zip(*given.values(), strict=True)
            # An element's random number goes by its place in C order, whatever the order in memory.
            with np.nditer(
                operands, ["external_loop", "buffered"], flags, order="C" if draw else "K", buffersize=BLOCK
            ) as blocks:
                for _ in blocks:
                    self._first = blocks.iterindex
                    parts = {i: blocks[place] for place, i in enumerate(given)}
                    operation(*map(parts.get, range(len(arrays))), *numbers)

    def rand(self, out: Array) -> Array:
        words, skipped = self._random_words(len(out))
        words >>= 8
        out[...] = words[skipped : skipped + len(out)].view(np.int32)
        out *= 2.0**-24
        return out

    def randn(self, out: Array) -> None:
        words, skipped = self._random_words(len(out))
        result = self._scratch(len(words))
        radius, angle = self._reals[1, : len(words)].reshape(2, -1)
        radius[...], angle[...] = words[::2], words[1::2].view(np.int32)
        radius += 0.5
        radius *= 2.0**-32
        np.log(radius, out=radius)
        radius *= -2
        np.sqrt(radius, out=radius)
        angle *= np.pi * 2.0**-31
        for wave, half in ((np.cos, result[::2]), (np.sin, result[1::2])):
            wave(angle, out=half)
            half *= radius
        out[...] = result[skipped : skipped + len(out)]

    def bernoulli(self, out: Array, p: Array | None, scalar_p: float) -> None:
        uniform = self.rand(self._scratch(len(out)))
        out[...] = np.less(uniform, scalar_p if p is None else p, out=self._flags[: len(out)])

    def dropout(self, a: Array, also: Array | None, rate: float, scale: float) -> None:
        uniform = self.rand(self._scratch(len(a)))
        for array in (a,) if also is None else (a, also):
            _mask(array, uniform, a.dtype.type(rate), a.dtype.type(scale))

    def add_scaled(self, a: Array, b: Array, alpha: float) -> None:
        a += np.multiply(b, alpha, out=self._scratch(len(a)))

    def logistic(self, out: Array, a: Array) -> None:
        np.exp(np.negative(a, out=out), out=out)
        out += 1
        np.divide(1, out, out=out)

    def logistic_deriv(self, out: Array, a: Array, times: Array | None) -> None:
        slope = np.subtract(1, a, out=self._scratch(len(a)))
        slope *= a
        np.multiply(slope, 1 if times is None else times, out=out)

    def tanh_deriv(self, out: Array, a: Array, times: Array | None) -> None:
        slope = np.multiply(a, a, out=self._scratch(len(a)))
        np.multiply(np.subtract(1, slope, out=slope), 1 if times is None else times, out=out)

    def relu(self, out: Array, a: Array, dout: Array | None) -> None:
        np.maximum(a, 0, out=out)
        if dout is not None:
            dout[...] = np.greater(out, 0, out=self._flags[: len(out)])

    def adam(self, w: Array, gradient: Array, mean: Array, square: Array, *numbers: float) -> None:
        _adam_loop(w, gradient, mean, square, tuple(map(w.dtype.type, (*numbers, 1e-32, 0))))

    def _scratch(self, count: int) -> Array:
        return self._reals[0, :count]

    def _random_words(self, count: int) -> tuple[Array, int]:
        """Whole runs that cover the block, and how many words come before it."""
        skipped = self._first % RUN
        words = self._words[: -(-(skipped + count) // RUN) * RUN]
        _fill_words(words, self._first - skipped, np.uint64(self._draw.seed), np.uint64(self._draw.number))
        return words, skipped
