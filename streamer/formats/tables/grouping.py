"""Which sequence each row of a table belongs to."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.limits import check_name_length
from streamer.formats.tables.numbers import trimmed
from streamer.formats.tables.table import Cells, RowBlock, Table
from streamer.text import composed


class Vocabulary:
    """Numbers the distinct words of a column in the order that they first appear."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def encode(self, cells: Cells) -> NDArray[np.int32]:
        encoded = trimmed(as_text(cells)).dictionary_encode()
        words = list(map(composed, encoded.dictionary.to_pylist()))
        check_name_length(max(map(len, words), default=0))
        numbers = np.array([self.numbers.setdefault(word, len(self.numbers)) for word in words], np.int32)
        return np.asarray(numbers[encoded.indices.to_numpy()])


def as_text(cells: Cells) -> Cells:
    try:
        return pc.cast(cells, pa.string())
    except pa.ArrowException:
        raise DataError(f"expected one name or number a row, found the type {str(cells.type)[:40]!r}") from None


class Grouping:
    """Assigns a table's rows to sequences. Without a column of ids, they all belong to one."""

    def __init__(self, table: Table, id_column: int | None, stem: str) -> None:
        self._table, self._column, self._vocabulary = table, id_column, Vocabulary()
        self._stem, self._last = stem, 0
        self._counts = np.zeros(int(id_column is None), np.int64)
        self.is_interleaved = False

    def add(self, block: RowBlock) -> NDArray[np.int32]:
        """The sequence of each row. A blank row belongs to the one before."""
        sequences = np.zeros(len(block.places), np.int32)
        if self._column is not None and len(sequences):
            filled = np.ones(len(sequences), bool) if block.blank is None else ~block.blank
            numbers = self._vocabulary.encode(block.columns[self._column].filter(filled))
            if "" in self._vocabulary.numbers:
                place = block.places[filled][np.argmax(numbers == self._vocabulary.numbers[""])]
                raise DataError(f"{self._table.row_noun} {place:,} has no id in `id_column`")
            sequences = np.concatenate([[self._last], numbers]).astype(np.int32)[np.cumsum(filled)]
            self.is_interleaved |= bool((np.diff(sequences, prepend=self._last) < 0).any())
            self._last = int(sequences[-1])
        counts = np.bincount(sequences, minlength=len(self._counts))
        counts[: len(self._counts)] += self._counts
        self._counts = counts
        return sequences

    def spans(self) -> list[tuple[str, int, int]]:
        """Each sequence's id, first row and rows, once the rows are sorted by sequence."""
        ids = [self._stem] if self._column is None else self._vocabulary.numbers
        starts = np.cumsum(self._counts) - self._counts
        return list(zip(ids, starts.tolist(), self._counts.tolist(), strict=False))
