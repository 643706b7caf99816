"""One binary Kaldi object: a matrix, a vector an alignment or posteriors."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.arrays import raw_codec
from streamer.formats.kaldi import posteriors
from streamer.formats.kaldi.compressed import HEADER_BYTES, CompressedMatrix, compressed_size
from streamer.formats.records import ByteLayout, Codec, DamagedError, Fault, Record, ScanRequest
from streamer.io.files import File, FileSession, require_bytes

MARK = b"\0B"

_FLOAT, _DOUBLE = raw_codec(np.dtype("<f4")), raw_codec(np.dtype("<f8"))
_PLAIN = {b"FM": (_FLOAT, 2), b"DM": (_DOUBLE, 2), b"FV": (_FLOAT, 1), b"DV": (_DOUBLE, 1)}
_COMPRESSED = {
    b"CM": CompressedMatrix(ByteLayout.KALDI_CM),
    b"CM2": CompressedMatrix(ByteLayout.KALDI_CM2),
    b"CM3": CompressedMatrix(ByteLayout.KALDI_CM3),
}
LONGEST_HEADER = 22


@dataclass(frozen=True)
class _Alignment(Codec):
    """Reads a binary Kaldi vector of integers."""

    def read(self, session: FileSession, record: Record, start: int, stop: int) -> NDArray[Any]:
        data = session.read(record.file, record.offset + 5 * start, 5 * (stop - start))
        if data[::5].strip(b"\4"):
            raise DataError("expected a vector of 4-byte integers, found other data. The archive is damaged")
        return np.frombuffer(data, posteriors.SIZED_INT)["value"][:, None]


_ALIGNMENT = _Alignment()


def locate(
    session: FileSession, file: File, id: str, offset: int, head: bytes, request: ScanRequest
) -> tuple[Record | Fault, int]:
    """The object that starts with `head` at `offset`, and where it ends."""
    token = head[2:6].partition(b" ")[0]
    codec: Codec
    if head[2:3] == b"\4":
        codec, header = _ALIGNMENT, 7
        shape = _sized_integers(file, offset, head, 2, 1)
        size = 5 * shape[0]
    elif token in _PLAIN:
        codec, axes = _PLAIN[token]
        header = 5 + 5 * axes
        shape = _sized_integers(file, offset, head, 5, axes)
        size = codec.dtype.itemsize * shape[0] * (shape[1] if axes == 2 else 1)
    elif token in _COMPRESSED:
        codec, header = _COMPRESSED[token], 3 + len(token)
        require_bytes(file, offset + header, HEADER_BYTES)
        shape = struct.unpack_from("<ii", head, header + 8)
        size = compressed_size(codec.byte_layout, *shape)
    else:
        require_bytes(file, offset, 6)
        raise DamagedError(f"expected a matrix, a vector or an alignment at byte {offset:,}, found {head[2:8]!r}")
    if min(shape) < 0:
        raise DamagedError(f"the header at byte {offset:,} is damaged: it gives the shape {shape}")
    start = offset + header
    require_bytes(file, start, size)
    # Posteriors start like an alignment, but more numbers follow where its next key would be.
    if codec is _ALIGNMENT and session.peek(file, start + size, 1) == b"\4":
        pairs, end = posteriors.parse_binary(session, file, start, shape[0])
        return posteriors.to_entry(pairs, id, file, start, posteriors.Posteriors(), request), end
    return Record.or_fault(id, file, codec, start, shape), start + size


def _sized_integers(file: File, offset: int, head: bytes, at: int, count: int) -> tuple[int, ...]:
    require_bytes(file, offset + at, 5 * count)
    fields = struct.unpack_from("<" + "bi" * count, head, at)
    if fields[::2] != (4,) * count:
        raise DamagedError(f"the header at byte {offset:,} is damaged: its sizes aren't 4-byte integers")
    return fields[1::2]
