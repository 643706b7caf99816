"""safetensors files: a JSON header, then plain bytes. Their library doesn't tell where a tensor lies."""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamer.errors import DataError
from streamer.formats.hdf5.datasets import UnusableMember
from streamer.formats.layouts import scan_members
from streamer.formats.members import RawMember
from streamer.formats.records import Fault, Member, Record, ScanRequest, reporting
from streamer.io.files import File, FileSession

NAME = "safetensors"

# The format's own limit.
_MAX_HEADER_BYTES = 100_000_000
_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    **{
        f"{kind}{8 * size}": f"<{kind.lower()}{size}"
        for kind in "IUF"
        for size in (1, 2, 4, 8)
        if (kind, size) != ("F", 1)
    },
}


def matches(head: bytes) -> bool:
    return head[8:9] == b"{" and int.from_bytes(head[:8], "little") <= _MAX_HEADER_BYTES


def _member(file: File, start: int, name: str, entry: dict[str, Any]) -> Member:
    if entry["dtype"] not in _TYPES:
        return UnusableMember(f"it has the type {str(entry['dtype'])[:20]!r}. Save it as float32, float16 or bfloat16")
    import ml_dtypes  # noqa: F401  It teaches NumPy the name bfloat16, and is slow to import.

    dtype, shape, (first, end) = np.dtype(_TYPES[entry["dtype"]]), tuple(entry["shape"]), entry["data_offsets"]
    are_counts = all(type(number) is int and 0 <= number < 1 << 48 for number in (*shape, first, end))
    if not are_counts or end - first != math.prod(shape) * dtype.itemsize:
        raise DataError(f"{file.path} is damaged: the shape of {name!r} doesn't fit its offsets")
    return RawMember(file, start + first, shape, dtype)


def scan(session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
    size = int.from_bytes(session.peek(file, 0, 8), "little")
    with reporting(f"{file.path} has a damaged safetensors header", (ValueError, KeyError, TypeError, RecursionError)):
        header = json.loads(session.read(file, 8, size))
        members = {
            name: _member(file, 8 + size, name, header[name]) for name in sorted(header) if name != "__metadata__"
        }
    return scan_members(session, file, members, request)
