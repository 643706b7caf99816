"""Plans the reads that fill a staging buffer: a table of pieces, then their bytes.

Bytes that the kernels can decode are copied as they are, neighbours with one read. The rest is decoded
to float32 on the host.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.formats import Packing, Records
from streamer.formats.kaldi.compressed import compressed_size
from streamer.kernels.interface import PieceColumn
from streamer.store.pieces import Integers, Pieces, group, starts_of

# Reading over a gap this small, such as a key and a header, is cheaper than another call.
MAX_GAP = 4096
TABLE_ROW_BYTES = 8 * len(PieceColumn)


class Read(NamedTuple):
    """The pieces from `first` to `stop` go to `byte` of the buffer; from `offset` of a file, unless negative."""

    first: int
    stop: int
    byte: int
    size: int
    file: int
    offset: int


class Block(NamedTuple):
    pieces: Pieces
    table: NDArray[np.int64]
    reads: list[Read]
    size: int


class BlockPlan:
    """Blocks that carry `wanted` to consecutive rows of a matrix."""

    def __init__(self, records: Records, wanted: Pieces, block_bytes: int) -> None:
        room = block_bytes - MAX_GAP - TABLE_ROW_BYTES
        stored_width = records.table["stored_width"][wanted.sequence]
        self._pieces = pieces = wanted.cut(np.maximum(room // (4 * stored_width), 1))[0]
        self._stored = stored = records.table[pieces.sequence]
        first_row = stored["first_row"] + pieces.start
        row_bytes, decoded_size = 4 * stored["stored_width"], 4 * stored["width"] * pieces.rows

        packing = np.array([codec.packing for codec in records.codecs], np.int64)[stored["codec"]]
        plain = packing == Packing.FLOAT32
        whole_size = compressed_size(packing, stored["stored_rows"], stored["stored_width"])
        # A compressed matrix goes whole, so not when only a small part of it is wanted.
        compressed = (packing > Packing.FLOAT32) & (whole_size <= np.minimum(room, decoded_size + MAX_GAP))
        self._direct = direct = plain | compressed
        self._packing = np.where(direct, packing, Packing.FLOAT32)
        self._first_row = np.where(compressed, first_row, 0)
        self._offset = np.where(direct, stored["offset"] + plain * first_row * row_bytes, -1)
        self._size = np.select([plain, compressed], [pieces.rows * row_bytes, whole_size], decoded_size)

        gap = self._offset[1:] - self._offset[:-1] - self._size[:-1]
        joins = direct[1:] & direct[:-1] & (stored["file"][1:] == stored["file"][:-1]) & (gap >= 0) & (gap <= MAX_GAP)
        self._joins = np.concatenate([[False], joins])
        self._stride = self._size + np.concatenate([[0], gap * joins])
        self._destination = starts_of(pieces.rows)

        cost = self._stride + TABLE_ROW_BYTES
        self._groups = group(cost, block_bytes)
        self.largest = max(int(cost[chosen].sum()) for chosen in self._groups)
        self.bytes_a_read = int(self._size.sum()) // int((~self._joins).sum())
        seekable = np.array([codec.seekable for codec in records.codecs])[stored["codec"]]
        self.cuts_unseekable = bool((~seekable & (pieces.rows < stored["stored_rows"])).any())

    def __len__(self) -> int:
        return len(self._groups)

    def block(self, number: int) -> Block:
        chosen = self._groups[number]
        pieces, stored, direct, size = (
            self._pieces.part(chosen),
            self._stored[chosen],
            self._direct[chosen],
            self._size[chosen],
        )
        ends: Integers = len(size) * TABLE_ROW_BYTES + np.cumsum(self._stride[chosen])
        byte = ends - size
        columns = {
            PieceColumn.PACKING: self._packing[chosen],
            PieceColumn.BYTE: byte,
            PieceColumn.STORED_ROWS: stored["stored_rows"],
            PieceColumn.STORED_WIDTH: np.where(direct, stored["stored_width"], stored["width"]),
            PieceColumn.FIRST_ROW: self._first_row[chosen],
            PieceColumn.FIRST_COLUMN: stored["first_column"] * direct,
            PieceColumn.ROWS: pieces.rows,
            PieceColumn.DESTINATION: self._destination[chosen],
        }
        first = np.concatenate([[0], np.flatnonzero(~self._joins[chosen][1:]) + 1])
        stop = np.append(first[1:], len(size))
        reads = (
            first,
            stop,
            byte[first],
            ends[stop - 1] - byte[first],
            stored["file"][first],
            self._offset[chosen][first],
        )
        table = np.stack([columns[column] for column in PieceColumn], axis=1)
        return Block(pieces, table, list(map(Read._make, np.stack(reads, axis=1).tolist())), int(ends[-1]))
