"""Kaldi's three compressed matrix types, decoded bit for bit as Kaldi does."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.formats.arrays import raw_codec
from streamer.formats.records import ByteLayout, Codec, Record
from streamer.io.files import FileSession

# float32 minimum, float32 range, int32 rows, int32 columns. A record's offset points here.
HEADER_BYTES = 16


def compressed_size(byte_layout: Any, rows: Any, width: Any) -> Any:
    """Bytes from a record's offset to its end, for numbers or arrays of them."""
    percentiles = 8 * (byte_layout == ByteLayout.KALDI_CM)
    return HEADER_BYTES + width * (percentiles + rows * (1 + (byte_layout == ByteLayout.KALDI_CM2)))


@dataclass(frozen=True)
class CompressedMatrix(Codec):
    """Reads a Kaldi matrix of the type CM, CM2 or CM3."""

    byte_layout: ByteLayout

    def read(self, session: FileSession, record: Record, start: int, stop: int) -> NDArray[Any]:
        def codes(at: int, dtype: str, column_major: bool = False) -> NDArray[Any]:
            codec = raw_codec(np.dtype(dtype), column_major)
            return codec.read(session, record._replace(offset=record.offset + at), start, stop)

        minimum, span = np.frombuffer(session.read(record.file, record.offset, 8), "<f4")
        with np.errstate(all="ignore"):  # a damaged header gives NaN, which `load` reports
            if self.byte_layout != ByteLayout.KALDI_CM:
                dtype, top = ("<u2", 65535) if self.byte_layout == ByteLayout.KALDI_CM2 else ("u1", 255)
                step = np.float32(float(span) * (1 / top))
                return np.asarray(minimum + codes(HEADER_BYTES, dtype).astype(np.float32) * step)

            data = session.read(record.file, record.offset + HEADER_BYTES, 8 * record.stored_width)
            levels = np.frombuffer(data, "<u2").reshape(-1, 4).astype(np.float32)
            by_column = codes(HEADER_BYTES + len(data), "u1", column_major=True).T
            return _interpolate(minimum + span * np.float32(1 / 65535) * levels, by_column).T


def _interpolate(percentiles: NDArray[np.float32], codes: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Codes 0, 64, 192 and 255 stand for a column's percentiles 0, 25, 75 and 100."""
    part = (codes > 64).astype(np.intp) + (codes > 192)
    low = np.take_along_axis(percentiles, part, axis=1)
    high = np.take_along_axis(percentiles, part + 1, axis=1)
    above = codes - np.array([0, 64, 192], np.float32)[part]
    # Kaldi takes the last product and the sum in float64.
    return np.asarray(low + (high - low) * above * np.array([1 / 64, 1 / 128, 1 / 63])[part], np.float32)
