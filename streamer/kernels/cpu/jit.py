"""Numba decorators. Kernels are serial and release the GIL; the library's own threads run them."""

from collections.abc import Callable
from typing import Any

import numba

Kernel = Callable[..., Any]


def kernel(function: Kernel) -> Kernel:
    options = {"nogil": True, "error_model": "numpy"}
    try:
        compiled: Kernel = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # there is no folder to cache in
        compiled = numba.njit(**options)(function)
    return compiled


def helper(function: Kernel) -> Kernel:
    """A function that is merged into the kernels that call it, so that their loops vectorise."""
    compiled: Kernel = numba.njit(nogil=True, error_model="numpy", forceinline=True)(function)
    return compiled
