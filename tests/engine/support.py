"""The emulated GPU, and arrays in awkward layouts."""

import ctypes

import numpy as np

from streamer.engine.cpu.memory import HostMemory
from streamer.engine.cuda import CudaEngineKernels
from tests.support.emulation import HostRuntime
from tests.support.helpers import host

LAYOUTS = ["plain", "transposed", "block", "stepped", "reversed"]
GUARD = 777


class SeparateMemory(HostMemory):
    is_host = False


def column_major_gemm(dtype, sizes, alpha, beta, *matrices):
    """BLAS's definition, with its rules for the leading dimensions."""

    def matrix(address, leading, rows, columns):
        assert leading >= rows
        size = dtype.itemsize
        memory = (ctypes.c_char * (size * (leading * (columns - 1) + rows))).from_address(address)
        return np.ndarray((rows, columns), dtype, memory, strides=(size, size * leading))

    (transpose_a, transpose_b, m, n, k), (a, b, c) = sizes, (matrices[:2], matrices[2:4], matrices[4:])
    left = matrix(*a, k, m).T if transpose_a else matrix(*a, m, k)
    right = matrix(*b, n, k).T if transpose_b else matrix(*b, k, n)
    out = matrix(*c, m, n)
    out[...] = alpha * (left @ right) + (beta * out if beta else 0)


def emulated_backend(device, dtype):
    memory = SeparateMemory()
    return memory, CudaEngineKernels(HostRuntime(), memory, column_major_gemm, dtype)


def is_emulated(engine):
    return isinstance(engine.backend.memory, SeparateMemory)


def normal(*shape, seed=0):
    """Float64 values that float32 holds exactly."""
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32).astype(float)


def place(engine, values, layout="plain"):
    """`values` on the device, as a view of a larger array that is otherwise filled with GUARD."""
    values = np.asarray(values)
    dtype = engine.dtype if values.dtype.kind == "f" else values.dtype
    if layout == "transposed":
        return place(engine, values.T).T
    if layout == "plain" or not values.ndim:
        view = engine.xp.full(values.size + 16, GUARD, dtype)[8 : 8 + values.size].reshape(values.shape)
    else:
        step = {"block": 1, "stepped": 2, "reversed": -1}[layout]
        whole = engine.xp.full([abs(step) * size + 3 for size in values.shape], GUARD, dtype)
        view = whole[tuple(slice(1, 1 + abs(step) * size) for size in values.shape)]
        view = view[(slice(None, None, step),) * values.ndim]
    view[...] = engine.xp.asarray(values)
    return view


def poisoned(engine, shape, layout="plain"):
    return place(engine, np.full(shape, np.nan), layout)


def assert_close(engine, actual, expected, slack=1):
    """Also that nothing around a placed array was written."""
    assert isinstance(actual, engine.xp.ndarray)
    assert (actual.dtype, actual.shape) == (engine.dtype, np.shape(expected))
    tolerance = slack * (4e-6 if engine.dtype == np.float32 else 1e-13)
    np.testing.assert_allclose(host(actual), expected, rtol=tolerance, atol=tolerance)
    if actual.base is not None and (guards := int((host(actual.base) == GUARD).sum())):
        assert guards == actual.base.size - actual.size


def relative_error(actual, expected):
    return np.linalg.norm(host(actual) - expected) / np.linalg.norm(expected)
