"""A corpus's named arrays, each with some rows for every sequence."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamer.formats import Records

Integers = NDArray[np.int64]

IGNORED_LABEL = -100


@dataclass
class FileTrack:
    """Floats that stay in their files until they are loaded, as the frames do."""

    records: Records
    # Of tables: the names of the features, and the reason for each column that was left out.
    columns: tuple[str, ...] | None = None
    skipped_columns: dict[str, str] = field(default_factory=dict)
    # Each sequence's first row, then the number of rows.
    starts: Integers = field(init=False)

    def __post_init__(self) -> None:
        self.starts = np.append(0, np.cumsum(self.records.rows))

    @property
    def dim(self) -> int:
        return int(self.records.table["width"][0])

    def take(self, sequences: Integers, start: Integers | int, rows: Integers) -> Self:
        return replace(self, records=self.records.take(sequences, start, rows))


@dataclass(frozen=True)
class HostTrack:
    """Values that were read and checked when the corpus was opened, as the labels are."""

    # Sequence after sequence: class ids (rows,) as int16 if they fit, else int32; or float32 (rows, dim).
    values: NDArray[Any]
    starts: Integers
    num_classes: int | None = None
    class_names: tuple[str, ...] | None = None

    @property
    def dim(self) -> int:
        return 1 if self.num_classes else int(self.values.shape[1])

    def rows_in(self, sequences: Integers, start: Integers | int, rows: Integers) -> NDArray[Any]:
        """`rows` rows from `start` of each sequence, joined. One unbroken run isn't copied."""
        first = self.starts[sequences] + start
        apart = first[1:] != (first + rows)[:-1]
        bounds = first[np.append(True, apart)].tolist(), (first + rows)[np.append(apart, True)].tolist()
        runs = [self.values[a:b] for a, b in zip(*bounds, strict=True)]
        return np.concatenate(runs) if len(runs) > 1 else np.ascontiguousarray(runs[0])

    def take(self, sequences: Integers, start: Integers | int, rows: Integers) -> Self:
        return replace(self, values=self.rows_in(sequences, start, rows), starts=np.append(0, np.cumsum(rows)))


Track = FileTrack | HostTrack
