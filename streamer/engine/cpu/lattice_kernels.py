"""The steps of the permutohedral lattice. cuda/lattice.cu is their twin, and explains the terms."""

import math
from typing import Any

import numpy as np

from streamer.device import Array
from streamer.kernels.cpu.jit import helper, kernel


@kernel
def locate(start: int, stop: int, points: Array, origins: Array, ranks: Array, weights: Array) -> None:
    d = points.shape[1]
    corners = d + 1
    scales, rest, ascending = np.empty(corners), np.empty(corners), np.empty(corners)
    cell = np.empty(corners, np.int64)
    for k in range(1, corners):
        scales[k] = math.sqrt(2 / (3 * k * (k + 1)))
    for point in range(start, stop):
        later, excess = 0.0, 0
        for k in range(d, -1, -1):
            scaled = points[point, k - 1] * scales[k] if k else 0.0
            elevated = later - k * scaled
            later += scaled
            cell[k] = np.rint(elevated)
            rest[k] = elevated - cell[k]
            excess += cell[k]
        for i in range(corners):
            rank = excess
            for j in range(corners):
                rank += (rest[j] > rest[i]) | ((rest[j] == rest[i]) & (j < i))
            wraps = int(rank > d) - int(rank < 0)
            rank -= wraps * corners
            ascending[d - rank] = rest[i] + wraps
            if i < d:
                origins[point, i], ranks[point, i] = (cell[i] - wraps) * corners, rank
        weights[point, 0] = 1 - ascending[d] + ascending[0]
        for k in range(1, corners):
            weights[point, k] = ascending[k] - ascending[k - 1]


@helper
def _slot(table: Array, keys: Array, wanted: Array, row: int) -> Any:
    """Where the table has the key `wanted[row]`, or else the empty slot for it."""
    mixed = np.uint64(0)
    for i in range(keys.shape[1]):
        mixed = (mixed + np.uint64(wanted[row, i])) * np.uint64(0x9E3779B97F4A7C15)
    slot = np.int64(mixed >> np.uint64(32)) * len(table) >> 32
    while table[slot] >= 0:
        difference = 0
        for i in range(keys.shape[1]):
            difference |= keys[table[slot], i] ^ wanted[row, i]
        if not difference:
            break
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def insert(
    start: int, count: int, origins: Array, ranks: Array, table: Array, keys: Array, vertices: Array
) -> tuple[int, int]:
    """Number the points' vertices until the table is half full. Returns the next point, and the vertices so far."""
    d = origins.shape[1]
    for point in range(start, len(origins)):
        if 2 * count > len(table):
            return point, count
        for k in range(d + 1):
            for i in range(d):
                keys[count, i] = origins[point, i] + k - (d + 1) * (ranks[point, i] > d - k)
            slot = _slot(table, keys, keys, count)
            if table[slot] < 0:
                table[slot] = count
                count += 1
            vertices[point, k] = table[slot]
    return len(origins), count


@kernel
def rehash(count: int, table: Array, keys: Array) -> None:
    for vertex in range(count):
        table[_slot(table, keys, keys, vertex)] = vertex


@kernel
def link(start: int, stop: int, table: Array, keys: Array, neighbours: Array) -> None:
    d = keys.shape[1]
    wanted = np.empty((1, d), np.int32)
    for vertex in range(start, stop):
        for axis in range(d + 1):
            for i in range(d):
                wanted[0, i] = keys[vertex, i] + 1 - (d + 1) * (i == axis)
            other = table[_slot(table, keys, wanted, 0)]
            if other >= 0:
                neighbours[axis, vertex, 0], neighbours[axis, other, 1] = other, vertex


@kernel
def sort_corners(vertices: Array, starts: Array, corners: Array) -> None:
    """A stable counting sort of the corners by vertex."""
    for vertex in vertices:
        starts[vertex] += 1
    for vertex in range(1, len(starts)):
        starts[vertex] += starts[vertex - 1]
    for corner in range(len(vertices) - 1, -1, -1):
        starts[vertices[corner]] -= 1
        corners[starts[vertices[corner]]] = corner


@kernel
def splat(start: int, stop: int, starts: Array, corners: Array, weights: Array, values: Array, grid: Array) -> None:
    sums, width = np.empty(values.shape[1]), np.uint32(weights.shape[1])
    for vertex in range(start, stop):
        for channel in range(len(sums)):
            sums[channel] = 0
        for at in range(starts[vertex], starts[vertex + 1]):
            point = np.uint32(corners[at]) // width
            weight = weights[point, np.uint32(corners[at]) - point * width]
            for channel in range(len(sums)):
                sums[channel] += weight * values[point, channel]
        for channel in range(len(sums)):
            grid[vertex, channel] = sums[channel]


@kernel
def blur(start: int, stop: int, neighbours: Array, grid: Array, out: Array) -> None:
    half, quarter = np.float32(0.5), np.float32(0.25)
    for vertex in range(start, stop):
        ahead, behind = neighbours[vertex, 0], neighbours[vertex, 1]
        for channel in range(grid.shape[1]):
            out[vertex, channel] = half * grid[vertex, channel] + quarter * (
                grid[ahead, channel] + grid[behind, channel]
            )


@kernel
def slice_grid(start: int, stop: int, vertices: Array, weights: Array, grid: Array, scales: Array, out: Array) -> None:
    for point in range(start, stop):
        for channel in range(out.shape[1]):
            out[point, channel] = 0
        for k in range(vertices.shape[1]):
            vertex, weight = vertices[point, k], out.dtype.type(weights[point, k] * scales[point])
            for channel in range(out.shape[1]):
                out[point, channel] += weight * grid[vertex, channel]
