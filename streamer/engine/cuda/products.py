"""Hands matrices with any strides to a column-major BLAS."""

from collections.abc import Callable
from functools import lru_cache

from streamer.device import Array
from streamer.engine.interface import EngineMemory
from streamer.errors import DataError

# It takes the dtype, (transpose a, transpose b, m, n, k), alpha and beta, and then the address and the leading
# dimension of each of a, b and c.
Gemm = Callable[..., None]

BLAS_LIMIT = 1 << 31


@lru_cache(maxsize=1024)
def _layout(shape: tuple[int, int], strides: tuple[int, int], itemsize: int) -> tuple[bool, int] | None:
    """Whether a matrix is row-major, and its leading dimension; or None if BLAS can't read it as it is."""
    if max(shape) >= BLAS_LIMIT:
        raise DataError(f"cuBLAS takes under {BLAS_LIMIT:,} rows and columns, found shape {shape}.")
    for inner in (1, 0):
        leading = shape[inner] if shape[1 - inner] == 1 else strides[1 - inner] // itemsize
        if (shape[inner] == 1 or strides[inner] == itemsize) and shape[inner] <= leading < BLAS_LIMIT:
            return bool(inner), leading
    return None


def _readable(memory: EngineMemory, matrix: Array) -> tuple[Array, bool, int]:
    if layout := _layout(matrix.shape, matrix.strides, matrix.itemsize):
        return matrix, *layout
    with memory.device.activate():
        return matrix.copy(), True, matrix.shape[1]


def multiply(gemm: Gemm, memory: EngineMemory, a: Array, b: Array, out: Array, alpha: float, beta: float) -> None:
    (m, k), n = a.shape, b.shape[1]
    a, a_by_rows, a_leading = _readable(memory, a)
    b, b_by_rows, b_leading = _readable(memory, b)
    c, c_by_rows, c_leading = _readable(memory, out)
    left, right = (memory.address(a), a_leading), (memory.address(b), b_leading)
    if c_by_rows:  # to BLAS it is c.T, which is b.T @ a.T
        sizes, left, right = (int(not b_by_rows), int(not a_by_rows), n, m, k), right, left
    else:
        sizes = (int(a_by_rows), int(b_by_rows), m, n, k)
    with memory.selected():
        gemm(out.dtype, sizes, alpha, beta, *left, *right, memory.address(c), c_leading)
        if c is not out:
            out[...] = c
