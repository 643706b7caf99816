"""Assembles a kernel's source, and says what is needed to run it."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from importlib import resources
from typing import Any, Protocol

from numpy.typing import DTypeLike, NDArray

from streamer.device import Array

# Without fused multiply-add, results round as on the CPU.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")

# Called with a grid, a block and the arguments. Ints are passed as 64 bits and floats as doubles.
Launch = Callable[[tuple[int], tuple[int], tuple[int | float, ...]], None]


class Runtime(Protocol):
    """What compiles and launches CUDA source: CuPy, or in the tests the host's compiler."""

    def kernel(self, source: str, options: tuple[str, ...], name: str) -> Launch: ...

    def handle(self, kernel: Launch) -> int:
        """What the driver knows it by."""

    def address(self, array: Array) -> int: ...

    def current_stream(self) -> int: ...

    def resident(self, array: NDArray[Any]) -> Array:
        """A device copy that any stream may use."""

    def temporary(self, array: NDArray[Any]) -> Array:
        """A device copy for the current stream."""

    def scratch(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array: ...

    def download(self, array: Array) -> NDArray[Any]: ...


def specialise(file: str, constants: Mapping[str, object]) -> str:
    lines = [f"#define {name} {int(value) if isinstance(value, bool) else value}" for name, value in constants.items()]
    return "\n".join([*lines, _with_includes(file)])


@cache
def _with_includes(file: str) -> str:
    # CuPy keys its cache on the source alone, and wouldn't notice a changed header.
    text = resources.files(__package__).joinpath(file).read_text()
    return re.sub(r'^#include "(.+)"$', lambda match: _with_includes(match[1]), text, flags=re.MULTILINE)
