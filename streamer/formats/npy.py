"""NumPy's .npy files: one sequence, named after the file, or one for each place on the first of three axes."""

import io
import math
import tokenize
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamer.errors import DataError
from streamer.formats import axes
from streamer.formats.arrays import Raw, check_type, raw_codec
from streamer.formats.records import Fault, Record, ScanRequest
from streamer.io.files import HEAD_BYTES, File, FileSession, require_bytes

NAME = "npy"
MAGIC = b"\x93NUMPY"


class NpyHeader(NamedTuple):
    """What the header of an npy file says, and the codec that reads its values."""

    shape: tuple[int, ...]
    column_major: bool
    dtype: np.dtype[Any]
    # Where the values start and end.
    start: int
    end: int
    codec: Raw


def matches(head: bytes) -> bool:
    return head.startswith(MAGIC)


def parse_header(head: bytes) -> NpyHeader:
    if len(head) < 12 or not head.startswith(MAGIC):
        raise DataError("the npy header is truncated or missing")
    size = 10 + head[8] + (head[9] << 8) if head[6] == 1 else 12 + int.from_bytes(head[8:12], "little")
    return _parse_exact_header(head[:size])


# Parsing costs more than reading a small file, and the files of a corpus share few headers.
@lru_cache(maxsize=8192)
def _parse_exact_header(header: bytes) -> NpyHeader:
    read = np.lib.format.read_array_header_1_0 if header[6] == 1 else np.lib.format.read_array_header_2_0
    try:
        shape, column_major, dtype = read(io.BytesIO(header[8:]))
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise DataError(f"the npy header is truncated or damaged: {str(error)[:200]}") from None
    if not all(0 <= extent < 1 << 48 for extent in shape) or not dtype.itemsize:
        raise DataError(f"the npy header is damaged: it gives shape {shape} and type {dtype}")
    end = len(header) + math.prod(shape) * dtype.itemsize
    return NpyHeader(shape, column_major, dtype, len(header), end, raw_codec(dtype, column_major))


def scan(session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
    id = file.stem
    try:
        header = parse_header(session.peek(file, 0, HEAD_BYTES))
        check_type(header.dtype, request)
        if header.end != file.size:
            require_bytes(file, header.start, header.end - header.start)
            if matches(session.peek(file, header.end, len(MAGIC))):
                raise DataError("several arrays were saved one after another. Save each to its own file, or to an npz")
        stored = Record.whole(id, file, header.codec, header.start, header.shape, request.time_axis)
        frames = axes.as_frames(stored, header.shape, request)
        if axes.counts_sequences(header.shape, request):
            yield from axes.trials(frames, header.shape[0], f"{id}/" * request.among_files, request)
        else:
            yield frames
    except DataError as error:
        yield Fault.at(file.path, id, error)
