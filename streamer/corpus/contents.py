"""The joined, validated columns of a corpus."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamer.formats import Records

IGNORED_LABEL = -100


@dataclass(frozen=True)
class Contents:
    records: Records
    # For all frames in order: class ids (frames,) as int16 if they fit, else int32; or dense float32 (frames, K).
    labels: NDArray[Any] | None
    num_classes: int | None
    class_names: tuple[str, ...] | None
    speakers: list[str] | None
    skipped: dict[str, str]
    on_error: str
    # Of tables: the names of the features, and the reason for each column that was left out.
    columns: tuple[str, ...] | None = None
    skipped_columns: dict[str, str] = field(default_factory=dict)
    # Lists, labels, speakers and classes.
    other_files: tuple[str, ...] = ()

    @property
    def sources(self) -> list[str]:
        """Every file that the corpus was made from."""
        return [*(file.path for file in self.records.files), *self.other_files]

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """Each sequence's first frame, then the number of frames."""
        return np.concatenate([[0], np.cumsum(self.records.rows)])

    @property
    def class_ids(self) -> NDArray[np.signedinteger] | None:
        return None if self.num_classes is None else self.labels

    def take(
        self,
        indices: NDArray[np.int64],
        start: NDArray[np.int64] | int = 0,
        rows: NDArray[np.int64] | None = None,
    ) -> Self:
        """Some of the sequences, each cut to `rows` frames from `start`."""
        rows = self.records.rows[indices] if rows is None else rows
        labels = self.labels
        if labels is not None:
            firsts = (self.starts[indices] + start).tolist()
            labels = np.concatenate([labels[a : a + n] for a, n in zip(firsts, rows.tolist(), strict=True)])
        speakers = self.speakers and [self.speakers[i] for i in indices.tolist()]
        return replace(self, records=self.records.take(indices, start, rows), labels=labels, speakers=speakers)
