"""HTK parameter files: one sequence behind a header of 12 bytes, which has no magic number."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.arrays import Raw
from streamer.formats.records import Fault, Record, ScanRequest
from streamer.io.files import File, FileSession, require_bytes

NAME = "HTK"
TICKS_A_SECOND = 10_000_000
SUFFIXES = (".htk", ".mfc", ".mfcc", ".plp", ".fbk", ".fbank", ".fea", ".feat", ".lpc", ".cmp")

_HEADER_BYTES = 12
_WAVEFORM, _IREFC, _DISCRETE, _LAST_KIND = 0, 5, 10, 11
_BASE_KIND, _COMPRESSED, _CHECKSUM, _QUANTISED = 0x3F, 0x400, 0x1000, 0x4000
# A compressed file's two float vectors count as this many frames.
_VECTOR_FRAMES = 4
_MODULUS = 36897


class _HtkHeader(NamedTuple):
    """The 12 bytes that start an HTK parameter file, read in one byte order."""

    order: str
    frames: int
    period: int
    frame_bytes: int
    kind: int

    @property
    def item_bytes(self) -> int:
        return 2 if self.kind & _COMPRESSED or self.kind & _BASE_KIND in (_WAVEFORM, _IREFC, _DISCRETE) else 4

    @property
    def end(self) -> int:
        return _HEADER_BYTES + self.frames * self.frame_bytes

    def fits(self, size: int) -> bool:
        # Tools that copy the kind from another file often leave the checksum out.
        return size == self.end or (size == self.end + 2 and bool(self.kind & _CHECKSUM))


def _headers(head: bytes) -> list[_HtkHeader]:
    """The byte orders in which the header makes sense."""
    if len(head) < _HEADER_BYTES or b"\0" not in head[:_HEADER_BYTES]:
        return []
    headers = (_HtkHeader(order, *struct.unpack_from(order + "iiHH", head)) for order in "><")
    return [
        header
        for header in headers
        if min(header.frames, header.period) >= 0
        and header.kind & _BASE_KIND <= _LAST_KIND
        and header.frame_bytes > 0 == header.frame_bytes % 2
    ]


def is_whole(head: bytes, size: int) -> bool:
    """Whether the header gives just this size, which no other format does by chance."""
    return any(header.fits(size) for header in _headers(head))


def matches(head: bytes) -> bool:
    """Whether this may be a damaged file: its period, at most a second, and its length are likely ones."""
    return any(0 < header.period <= TICKS_A_SECOND and header.frames < 1 << 26 for header in _headers(head))


@dataclass(frozen=True, eq=False, kw_only=True)
class _HtkFrames(Raw):
    """Reads the frames of an HTK parameter file. Made through `_codec`, so that equal ones are one object."""

    kind: int
    period: float | None

    def read(self, session: FileSession, record: Record, start: int, stop: int) -> NDArray[Any]:
        values, is_scaled = super().read(session, record, start, stop), self.kind & _COMPRESSED
        vectors = session.read(record.file, _HEADER_BYTES, record.offset - _HEADER_BYTES) if is_scaled else b""
        if self.kind & _CHECKSUM and stop - start == record.stored_rows:
            _verify(bytes(vectors) + values.tobytes(), session.read(record.file, record.file.size - 2, 2))
        if is_scaled:
            scale, bias = np.frombuffer(vectors, self.dtype.str[0] + "f4").reshape(2, -1)
            with np.errstate(all="ignore"):  # a damaged vector gives NaN, which `load` reports
                return np.asarray((values + bias) / scale)
        return values / np.float32(32767) if self.kind & _BASE_KIND == _IREFC else values


_codec = lru_cache(maxsize=256)(_HtkFrames)


@cache
def _weights() -> NDArray[np.int64]:
    """The powers of 65536, from the highest down. They repeat, since the modulus is odd."""
    powers = [1]
    while (power := powers[-1] * 65536 % _MODULUS) != 1:
        powers.append(power)
    return np.array(powers[::-1])


def _verify(data: bytes, trailer: bytearray) -> None:
    words, weights = np.frombuffer(data, ">u2"), _weights()
    odd = len(words) % len(weights)
    sums = words[odd:].reshape(-1, len(weights)).sum(0, np.int64)
    sums[len(weights) - odd :] += words[:odd]
    found, stated = int(sums % _MODULUS @ weights % _MODULUS), int.from_bytes(trailer)
    # Writers other than HTK leave zero, or a number that no checksum can be.
    if found != stated and 0 < stated < _MODULUS:
        raise DataError(f"its checksum is {stated}, but its data gives {found}. Write or copy the file again")


def _record(file: File, head: bytes) -> Record:
    header = min(_headers(head), key=lambda header: (not header.fits(file.size), header.period))
    order, frames, period, frame_bytes, kind = header
    if kind & _QUANTISED:
        raise DataError("its kind has _V, and such indices aren't read. Copy it with HCopy to a kind without _V")
    require_bytes(file, _HEADER_BYTES, header.end - _HEADER_BYTES)
    if not header.fits(file.size):
        raise DataError(
            f"its HTK header gives {frames:,} frames of {frame_bytes:,} bytes, "
            f"but {file.size - header.end:,} more bytes follow them"
        )
    if kind & _BASE_KIND in (_WAVEFORM, _IREFC, _DISCRETE):
        kind &= ~_COMPRESSED
    extra = _VECTOR_FRAMES if kind & _COMPRESSED else 0
    if frame_bytes % header.item_bytes or frames < extra:
        raise DataError(f"its HTK header is damaged: {frames:,} frames of {frame_bytes} bytes can't be kind {kind:#x}")
    if order == "<" or file.size == header.end:  # the checksum is defined on big-endian words
        kind &= ~_CHECKSUM
    dtype = np.dtype(order + ("i2" if header.item_bytes == 2 else "f4"))
    codec = _codec(dtype, kind=kind, period=period / TICKS_A_SECOND or None)
    shape = (frames - extra, frame_bytes // header.item_bytes)
    return Record.whole(file.stem, file, codec, _HEADER_BYTES + extra * frame_bytes, shape)


def scan(session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
    try:
        yield _record(file, session.peek(file, 0, _HEADER_BYTES))
    except DataError as error:
        yield Fault.at(file.path, file.stem, error)
