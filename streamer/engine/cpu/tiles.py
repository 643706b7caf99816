"""Cuts matrices into pieces that fit a fixed scratch array."""

import math
from collections.abc import Iterator

from streamer.device import Array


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
