"""Launches elementwise.cu on arrays with any strides."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

from streamer.device import Array
from streamer.engine.cuda.launching import THREADS, KernelLauncher, KernelVariant, ceil_divide
from streamer.engine.interface import DrawKey

# The numbers of arrays, axes and scalars that a kernel takes, and the elements that a thread does.
ARRAYS = 4
AXES = 3
NUMBERS = 4
GROUP = 4
# The elements that a thread of a random operation does on a transposed view. A multiple of GROUP.
RUN = 16


class StridedWalk(NamedTuple):
    """How to visit the arrays. The place in C order, which picks the random numbers, counts as one more array."""

    # The element count, the inner two axes' sizes, and each array's step along each axis.
    geometry: tuple[int, ...]
    # For each launch, each array's first element. There is one launch unless more than three axes are strided.
    starts: list[tuple[int, ...]]
    is_flat: bool
    # RUN if threads take runs along the middle axis, else 0.
    run: int
    blocks: int


@lru_cache(maxsize=1024)
def _walk(
    shape: tuple[int, ...], strides: tuple[tuple[int, ...] | None, ...], itemsize: int, is_random: bool
) -> StridedWalk:
    tracks = [None if stride is None else [step // itemsize for step in stride] for stride in strides]
    tracks.append([math.prod(shape[axis + 1 :]) for axis in range(len(shape))] if is_random else None)
    axes = [(size, [track[axis] if track else 0 for track in tracks]) for axis, size in enumerate(shape) if size > 1]
    merged: list[tuple[int, list[int]]] = []
    for size, steps in sorted(axes, key=lambda axis: -abs(axis[1][0])):  # in the order of the result's memory
        if merged and merged[-1][1] == [size * step for step in steps]:
            size *= merged.pop()[0]
        merged.append((size, steps))
    is_flat = [steps for _, steps in merged] == [[int(bool(track)) for track in tracks]]
    # The axis along which elements share Philox calls goes in the middle, unless it is the one that follows memory.
    shared = [axis for axis in merged[:-1] if axis[1][-1] == 1]
    if shared:
        merged.remove(shared[0])
        merged.insert(-1, shared[0])

    outer, inner = merged[:-AXES], ([(1, [0] * len(tracks))] * AXES + merged)[-AXES:]
    starts = [
        tuple(sum(i * steps[track] for i, (_, steps) in zip(at, outer, strict=True)) for track in range(len(tracks)))
        for at in product(*(range(size) for size, _ in outer))
    ]
    sizes = [size for size, _ in inner]
    geometry = (math.prod(sizes), *sizes[1:], *(steps[track] for track in range(len(tracks)) for _, steps in inner))
    threads = sizes[0] * ceil_divide(sizes[1], RUN) * sizes[2] if shared else ceil_divide(geometry[0], GROUP)
    return StridedWalk(geometry, starts, is_flat, RUN if shared else 0, ceil_divide(threads, THREADS))


@cache
def _variant(real: str, is_flat: bool, run: int) -> KernelVariant:
    return KernelVariant("elementwise.cu", real, (("FLAT", is_flat), ("RUN", run)))


def run(
    launch: KernelLauncher,
    real: str,
    name: str,
    arrays: Sequence[Array | None],
    numbers: Sequence[float] = (),
    draw: DrawKey | None = None,
) -> None:
    result: Array = arrays[0]
    size, address, misalignment = result.itemsize, launch.memory.address, 0
    strides: list[tuple[int, ...] | None] = [None] * ARRAYS
    addresses = [0] * ARRAYS
    for i, array in enumerate(arrays):
        if array is not None:
            strides[i], addresses[i] = array.strides, address(array)
            misalignment |= addresses[i] % (GROUP * size)
    walk = _walk(result.shape, tuple(strides), size, draw is not None)
    variant, blocks = _variant(real, walk.is_flat and not misalignment, walk.run), walk.blocks
    seed, number = draw or (0, 0)
    signed_seed = seed - (seed >> 63 << 64)
    shared = (*walk.geometry, *numbers, *[0.0] * (NUMBERS - len(numbers)), signed_seed, number)
    launch(variant, name, blocks, *addresses, 0, *shared)
    for *offsets, place in walk.starts[1:]:
        moved = [start + offset * size for start, offset in zip(addresses, offsets, strict=True)]
        launch(variant, name, blocks, *moved, place, *shared)
