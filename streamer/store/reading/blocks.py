"""Plans the reads that fill a staging buffer: a table of ranges, then their bytes.

Bytes that the kernels can decode are copied as they are, neighbours with one read. The rest is decoded
to float32 on the host.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.formats import ByteLayout, Records
from streamer.formats.kaldi.compressed import compressed_size
from streamer.kernels.interface import UnpackColumn
from streamer.kernels.tiles import RowRanges, group_bounds, starts_of

# Reading over a gap this small, such as a key and a header, is cheaper than another call.
MAX_GAP = 4096
TABLE_ROW_BYTES = 8 * len(UnpackColumn)


class StagedBlock(NamedTuple):
    """What one staging buffer holds.

    `reads` has rows of: first range, stop range, byte in the buffer, size, file, and offset in it.
    A negative offset marks a range that the host decodes. Ranges are numbered through the whole plan.
    """

    table: NDArray[np.int64]
    reads: NDArray[np.int64]
    size: int
    rows: int


class BlockPlan:
    """Blocks that carry `wanted` to consecutive rows of a matrix.

    Decoding a part of a compressed matrix on the host is slow, so up to `surplus` bytes are read in vain instead.
    """

    def __init__(self, records: Records, wanted: RowRanges, block_bytes: int, surplus: int) -> None:
        room = block_bytes - MAX_GAP - TABLE_ROW_BYTES
        stored = records.table[wanted.sequence]
        self.ranges, owner = wanted.cut(np.maximum(room // (4 * stored["stored_width"]), 1))
        ranges, stored = self.ranges, stored.take(owner)
        first_row = stored["first_row"] + ranges.start

        byte_layout = np.array([codec.byte_layout for codec in records.codecs], np.int64)[stored["codec"]]
        is_narrow = byte_layout >= ByteLayout.PCM16
        plain = is_narrow | (byte_layout == ByteLayout.FLOAT32)
        row_bytes, decoded_size = np.where(is_narrow, 2, 4) * stored["stored_width"], 4 * stored["width"] * ranges.rows
        whole_size = compressed_size(byte_layout, stored["stored_rows"], stored["stored_width"])
        # A compressed matrix goes whole, so not when only a small part of it is wanted.
        part_size = compressed_size(byte_layout, ranges.rows, stored["stored_width"])
        allowed = np.minimum(room, np.maximum(2 * part_size, part_size + surplus))
        compressed = (byte_layout != ByteLayout.NONE) & ~plain & (whole_size <= allowed)
        direct = plain | compressed
        offset = np.where(direct, stored["offset"] + plain * first_row * row_bytes, -1)
        size = np.where(plain, ranges.rows * row_bytes, np.where(compressed, whole_size, decoded_size))

        gap = np.concatenate([[-1], offset[1:] - offset[:-1] - size[:-1]])
        joins = direct & (gap >= 0)
        # A gap inside a sequence is frames that another chunk or rank will read.
        between_sequences = (ranges.start[1:] == 0) & (ranges.start + ranges.rows == stored["rows"])[:-1]
        joins[1:] &= (
            direct[:-1] & (stored["file"][1:] == stored["file"][:-1]) & (gap[1:] <= MAX_GAP * between_sequences)
        )
        # Each block's first row of `table`, then their number. `read_bounds` has the same for `reads`.
        self.table_bounds = np.array(group_bounds(size + gap * joins + TABLE_ROW_BYTES, block_bytes))
        firsts, counts = self.table_bounds[:-1], self.table_bounds[1:] - self.table_bounds[:-1]
        joins[firsts] = False
        ends = np.cumsum(size + gap * joins)
        ends += np.repeat(counts * TABLE_ROW_BYTES - (ends - size)[firsts], counts)
        byte = ends - size

        columns = {
            UnpackColumn.BYTE_LAYOUT: np.where(direct, byte_layout, ByteLayout.FLOAT32),
            UnpackColumn.BYTE: byte,
            UnpackColumn.STORED_ROWS: stored["stored_rows"],
            UnpackColumn.STORED_WIDTH: np.where(direct, stored["stored_width"], stored["width"]),
            UnpackColumn.FIRST_ROW: first_row * compressed,
            UnpackColumn.FIRST_COLUMN: stored["first_column"] * direct,
            UnpackColumn.ROWS: ranges.rows,
            UnpackColumn.DESTINATION: starts_of(ranges.rows),
        }
        self.table, first = np.stack([columns[column] for column in UnpackColumn], axis=1), np.flatnonzero(~joins)
        stop = np.append(first[1:], len(size))
        self.reads = np.stack(
            [first, stop, byte[first], ends[stop - 1] - byte[first], stored["file"][first], offset[first]], 1
        )
        self.read_bounds = np.searchsorted(first, self.table_bounds)
        self.sizes, self.rows = ends[firsts + counts - 1], np.add.reduceat(ranges.rows, firsts)
        self.bytes_a_read = int(size.sum()) // len(first)
        seekable = np.array([codec.seekable for codec in records.codecs])[stored["codec"]]
        self.cuts_unseekable = bool((~seekable & (ranges.rows < stored["stored_rows"])).any())

    def __len__(self) -> int:
        return len(self.sizes)

    def block(self, number: int) -> StagedBlock:
        table, reads = (slice(*bounds[number : number + 2]) for bounds in (self.table_bounds, self.read_bounds))
        return StagedBlock(self.table[table], self.reads[reads], self.sizes.item(number), self.rows.item(number))


def least_block_bytes(records: Records) -> int:
    """With less, some compressed matrix would be cut, or some row wouldn't fit."""
    layouts = records.byte_layouts()
    is_compressed = (layouts > ByteLayout.FLOAT32) & (layouts < ByteLayout.PCM16)
    rows = np.where(is_compressed, records.table["stored_rows"], 1)
    return 4 * int((rows * records.table["stored_width"]).max()) + MAX_GAP + TABLE_ROW_BYTES
