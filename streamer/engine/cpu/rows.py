"""The operations that reduce or rearrange rows, a block at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.device import Array
from streamer.engine.interface import IGNORED_LABEL
from streamer.kernels.cpu.jit import kernel

BLOCK = 1 << 15
# Each row of a block needs a few temporary numbers.
MAX_BLOCK_ROWS = 512


def tiles(shape: tuple[int, int], size: int) -> Iterator[tuple[slice, slice]]:
    """Of at most `size` elements, and square if the matrix allows, which suits either order in memory."""
    height = min(shape[0], max(math.isqrt(size), size // shape[1]))
    width = size // height
    for top in range(0, shape[0], height):
        for left in range(0, shape[1], width):
            yield slice(top, top + height), slice(left, left + width)


def scratch_like(model: Array, scratch: Array) -> Array:
    order = "F" if abs(model.strides[0]) < abs(model.strides[-1]) else "C"
    return scratch[: model.size].reshape(model.shape, order=order)


def _blocks(array: Array, most: int = BLOCK) -> Iterator[slice]:
    rows = max(min(most * len(array) // array.size, MAX_BLOCK_ROWS), 1)
    return (slice(start, start + rows) for start in range(0, len(array), rows))


def _shift(a: Array, out: Array) -> Array:
    return np.subtract(a, a.max(axis=-1, keepdims=True), out=out)


def _log_probs(p: Array, targets: Array, out: Array, scratch: Array) -> None:
    least = np.log(np.finfo(p.dtype).tiny)
    off, weights = scratch_like(p, scratch), scratch_like(p, scratch[BLOCK:])
    np.maximum(np.log(p, out=out), least, out=out)
    np.maximum(np.log1p(np.negative(p, out=off), out=off), least, out=off)
    out *= targets
    off *= np.subtract(1, targets, out=weights)
    out += off


@kernel
def _copy_columns(source: NDArray[Any], out: NDArray[Any], pairs: NDArray[np.int64]) -> None:
    if abs(out.strides[0]) < abs(out.strides[1]):
        for pair in range(len(pairs)):
            for row in range(len(out)):
                out[row, pairs[pair, 1]] = source[row, pairs[pair, 0]]
    else:
        for row in range(len(out)):
            for pair in range(len(pairs)):
                out[row, pairs[pair, 1]] = source[row, pairs[pair, 0]]


class CpuRowKernels:
    """Softmax, cross-entropy, norm clipping, sums and copies of columns, on the host."""

    copy_columns = staticmethod(_copy_columns)

    def __init__(self, scratch: Array) -> None:
        self._scratch = scratch

    @np.errstate(all="ignore")
    def softmax(self, a: Array, out: Array, shape: tuple[int, int, int], log: bool) -> None:
        a, out = a.reshape(shape), out.reshape(shape)
        for block in _blocks(a):
            shifted = _shift(a[block], out[block])
            if log:
                powers = scratch_like(shifted, self._scratch) if shifted.size <= self._scratch.size else None
                shifted -= np.log(np.exp(shifted, out=powers).sum(axis=-1, keepdims=True))
            else:
                np.exp(shifted, out=shifted)
                shifted /= shifted.sum(axis=-1, keepdims=True)

    @np.errstate(all="ignore")
    def cross_entropy(
        self, logits: Array, targets: Array, loss: Array, gradient: Array, shape: tuple[int, int, int], scale: float
    ) -> None:
        logits, gradient, is_dense = logits.reshape(shape), gradient.reshape(shape), targets.dtype.kind == "f"
        targets = targets.reshape(shape) if is_dense else targets
        for block in _blocks(logits):
            scores, wanted = _shift(logits[block], gradient[block]), targets[block]
            if is_dense:
                np.maximum(scores, np.finfo(scores.dtype).min, out=scores)  # or a masked class would give 0 * -inf
                weights, matches = wanted.sum(axis=-1), np.einsum("ijk,ijk->ij", wanted, scores)
            else:
                is_valid = (wanted >= 0) & (wanted < scores.shape[-1])
                chosen = (*np.indices(wanted.shape, sparse=True), np.where(is_valid, wanted, 0))
                weights, matches = is_valid.astype(scores.dtype), scores[chosen]
            totals = np.exp(scores, out=scores).sum(axis=-1)
            loss[block] = scale * np.where(weights == 0, 0, weights * np.log(totals) - matches).sum(axis=-1)
            scores *= (weights / totals)[..., None]
            if is_dense:
                scores -= wanted
            else:
                scores[chosen] -= weights
            scores[weights == 0] = 0
            scores *= scale

    def labels_are_valid(self, labels: Array, classes: int) -> bool:
        parts = (labels[tile] for tile in tiles(labels.shape, BLOCK))
        return not any((((part < 0) | (part >= classes)) & (part != IGNORED_LABEL)).any() for part in parts)

    @np.errstate(all="ignore")
    def row_sums(self, name: str, a: Array, b: Array, out: Array) -> None:
        out[...] = 0
        for tile in tiles(a.shape, BLOCK):
            first, second, terms = a[tile], b[tile], scratch_like(a[tile], self._scratch)
            if name == "products":
                np.multiply(first, second, out=terms)
            else:
                _log_probs(first, second, terms, self._scratch[BLOCK:])
            out[tile[0]] += terms.sum(axis=1, dtype=np.float64)  # NumPy sums a strided axis term by term

    @np.errstate(all="ignore")
    def clip_rows(self, w: Array, max_norm: float) -> None:
        for block in _blocks(w, w.size):
            part = w[block]
            norms = np.sqrt(np.einsum("ij,ij->i", part, part, dtype=np.float64))
            if (too_long := norms > max_norm).any():
                part *= np.where(too_long, max_norm / norms, 1).astype(w.dtype)[:, None]
