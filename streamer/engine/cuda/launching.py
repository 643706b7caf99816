"""Compiles the engine's kernels, once for each set of constants, and launches them."""

from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from streamer.engine.interface import EngineMemory
from streamer.kernels.cuda.source import COMPILER_OPTIONS, Launch, Runtime, specialise

THREADS = 256

_HEADERS = {file: ["rows.cuh"] for file in ("softmax.cu", "sums.cu", "clip.cu")}


class KernelVariant(NamedTuple):
    """A file of kernels, and what is fixed when it is compiled."""

    file: str
    real: str
    constants: tuple[tuple[str, Any], ...] = ()
    threads: int = THREADS


@cache
def source_of(variant: KernelVariant) -> str:
    constants = {"REAL": variant.real, "THREADS": variant.threads, **dict(variant.constants)}
    files = ["common.cuh", *_HEADERS.get(variant.file, ()), variant.file]
    texts = [resources.files(__package__).joinpath(file).read_text() for file in files]
    return "\n".join([specialise("numbers.cuh", constants), specialise("random.cuh", {}), *texts])


class KernelLauncher:
    """Launches a kernel on the engine's GPU, and compiles it on first use."""

    def __init__(self, runtime: Runtime, memory: EngineMemory) -> None:
        self.memory = memory
        self._runtime = runtime
        self._compiled: dict[tuple[KernelVariant, str], Launch] = {}

    def __call__(self, variant: KernelVariant, name: str, blocks: int, *arguments: Any) -> None:
        """Arguments are ints, floats and contiguous arrays."""
        with self.memory.selected():
            launch = self._compiled.get((variant, name))
            if launch is None:
                launch = self._runtime.kernel(source_of(variant), COMPILER_OPTIONS, f"streamer_{name}")
                self._compiled[variant, name] = launch
            launch((blocks,), (variant.threads,), arguments)


def ceil_divide(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def steps(array: Any) -> list[int]:
    """Strides in elements."""
    size = array.itemsize
    return [stride // size for stride in array.strides]
