"""Plans the reads that fill a staging buffer: a table of pieces, then their bytes.

Bytes that the kernels can decode are copied as they are, neighbours with one read. The rest is decoded
to float32 on the host.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.formats import ByteLayout, Records
from streamer.formats.kaldi.compressed import compressed_size
from streamer.kernels.interface import PieceColumn
from streamer.store.pieces import Pieces, group, starts_of

# Reading over a gap this small, such as a key and a header, is cheaper than another call.
MAX_GAP = 4096
TABLE_ROW_BYTES = 8 * len(PieceColumn)


class Block(NamedTuple):
    """`reads` has rows of: first piece, stop piece, byte in the buffer, size, file, and offset in it.

    A negative offset marks a piece that the host decodes. Pieces are numbered through the whole plan.
    """

    table: NDArray[np.int64]
    reads: NDArray[np.int64]
    size: int
    rows: int


class BlockPlan:
    """Blocks that carry `wanted` to consecutive rows of a matrix.

    Decoding a part of a compressed matrix on the host is slow, so up to `surplus` bytes are read in vain instead.
    """

    def __init__(self, records: Records, wanted: Pieces, block_bytes: int, surplus: int) -> None:
        room = block_bytes - MAX_GAP - TABLE_ROW_BYTES
        stored_width = records.table["stored_width"][wanted.sequence]
        self.pieces = pieces = wanted.cut(np.maximum(room // (4 * stored_width), 1))[0]
        stored = records.table[pieces.sequence]
        first_row = stored["first_row"] + pieces.start
        row_bytes, decoded_size = 4 * stored["stored_width"], 4 * stored["width"] * pieces.rows

        byte_layout = np.array([codec.byte_layout for codec in records.codecs], np.int64)[stored["codec"]]
        plain = byte_layout == ByteLayout.FLOAT32
        whole_size = compressed_size(byte_layout, stored["stored_rows"], stored["stored_width"])
        # A compressed matrix goes whole, so not when only a small part of it is wanted.
        part_size = compressed_size(byte_layout, pieces.rows, stored["stored_width"])
        allowed = np.minimum(room, np.maximum(2 * part_size, part_size + surplus))
        compressed = (byte_layout > ByteLayout.FLOAT32) & (whole_size <= allowed)
        direct = plain | compressed
        offset = np.where(direct, stored["offset"] + plain * first_row * row_bytes, -1)
        size = np.select([plain, compressed], [pieces.rows * row_bytes, whole_size], decoded_size)

        gap = np.concatenate([[-1], offset[1:] - offset[:-1] - size[:-1]])
        follows = direct & np.roll(direct, 1) & (stored["file"] == np.roll(stored["file"], 1))
        # A gap inside a sequence is frames that another chunk or rank will read.
        between_sequences = (pieces.start == 0) & np.roll(pieces.start + pieces.rows == stored["rows"], 1)
        joins = follows & (gap >= 0) & (gap <= MAX_GAP * between_sequences)
        groups = group(size + gap * joins + TABLE_ROW_BYTES, block_bytes)
        firsts, counts = np.array([(chosen.start, chosen.stop - chosen.start) for chosen in groups]).T
        joins[firsts] = False
        ends = np.cumsum(size + gap * joins)
        ends += np.repeat(counts * TABLE_ROW_BYTES - (ends - size)[firsts], counts)
        byte = ends - size

        columns = {
            PieceColumn.BYTE_LAYOUT: np.where(direct, byte_layout, ByteLayout.FLOAT32),
            PieceColumn.BYTE: byte,
            PieceColumn.STORED_ROWS: stored["stored_rows"],
            PieceColumn.STORED_WIDTH: np.where(direct, stored["stored_width"], stored["width"]),
            PieceColumn.FIRST_ROW: first_row * compressed,
            PieceColumn.FIRST_COLUMN: stored["first_column"] * direct,
            PieceColumn.ROWS: pieces.rows,
            PieceColumn.DESTINATION: starts_of(pieces.rows),
        }
        self.width, self.table = records[0].width, np.stack([columns[column] for column in PieceColumn], axis=1)
        first = np.flatnonzero(~joins)
        stop = np.append(first[1:], len(size))
        self.reads = np.stack(
            [first, stop, byte[first], ends[stop - 1] - byte[first], stored["file"][first], offset[first]], 1
        )
        # Of each block: its first piece, and its pieces, bytes and rows.
        self.firsts, self.counts = firsts, counts
        self.sizes, self.rows = ends[firsts + counts - 1], np.add.reduceat(pieces.rows, firsts)
        self.bytes_a_read = int(size.sum()) // len(first)
        seekable = np.array([codec.seekable for codec in records.codecs])[stored["codec"]]
        self.cuts_unseekable = bool((~seekable & (pieces.rows < stored["stored_rows"])).any())

    def finished_blocks(self, pitch: int) -> NDArray[np.bool_]:
        """Those whose bytes are already their rows of a float32 matrix this wide."""
        is_plain = np.logical_and.reduceat(self.table[:, PieceColumn.BYTE_LAYOUT] == ByteLayout.FLOAT32, self.firsts)
        has_nothing_else = self.sizes == self.counts * TABLE_ROW_BYTES + self.rows * 4 * self.width
        finished: NDArray[np.bool_] = is_plain & has_nothing_else & (pitch == self.width)
        return finished

    @cached_property
    def block_of_read(self) -> NDArray[np.int64]:
        return np.searchsorted(self.firsts, self.reads[:, 0], side="right") - 1

    @cached_property
    def blocks(self) -> list[Block]:
        tables = np.split(self.table, self.firsts[1:])
        reads = np.split(self.reads, np.searchsorted(self.reads[:, 0], self.firsts[1:]))
        return list(map(Block, tables, reads, self.sizes.tolist(), self.rows.tolist()))
