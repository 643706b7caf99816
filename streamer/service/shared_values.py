"""Named arrays and JSON values in one shared file. Opening it reads only the index."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from streamer.service.host_memory import SharedFile, as_array

ALIGNMENT = 64


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _as_json(value: object) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def write_values(entries: Mapping[str, object]) -> SharedFile:
    """The file has the index's offset and size, then each entry, then the index."""
    arrays = {name: entry if isinstance(entry, np.ndarray) else _as_json(entry) for name, entry in entries.items()}
    index, offset = {}, ALIGNMENT
    for name, array in arrays.items():
        index[name] = (offset, array.shape, dtype_to_descr(array.dtype))
        offset += _aligned(array.nbytes)
    listing = _as_json(index)
    file = SharedFile(offset + len(listing))
    as_array(file.memory, (2,), np.int64)[:] = offset, len(listing)
    file.memory[offset:][: len(listing)] = listing
    values = SharedValues(file.memory)
    for name, array in arrays.items():
        values.array(name)[...] = array
    file.seal()
    return file


class SharedValues:
    """Reads the entries that `write_values` wrote, each when it is asked for."""

    def __init__(self, memory: NDArray[np.uint8]) -> None:
        offset, size = as_array(memory, (2,), np.int64).tolist()
        self._memory, self._index = memory, json.loads(memory[offset:][:size].tobytes())

    def __contains__(self, name: str) -> bool:
        return name in self._index

    def array(self, name: str) -> NDArray[Any]:
        offset, shape, descr = self._index[name]
        return as_array(self._memory[offset:], tuple(shape), descr_to_dtype(descr))

    def value(self, name: str) -> Any:
        return json.loads(self.array(name).tobytes())

    def names(self, name: str) -> tuple[str, ...] | None:
        names = self.value(name)
        return None if names is None else tuple(names)
