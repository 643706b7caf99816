"""What the caller wants from some files, and what they tell besides their records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

# A name in the header, or a place counted from 0.
Column = str | int


@dataclass
class ScanReport:
    """What the scanned files tell besides their records."""

    # The options that some file had a use for.
    used: set[str] = field(default_factory=set)
    # Of the first table, which the others must match.
    columns: tuple[str, ...] | None = None
    # With the reason for each.
    skipped_columns: dict[str, str] = field(default_factory=dict)
    # Guesses that the user should hear of: the first of each kind.
    notes: dict[str, str] = field(default_factory=dict)
    # For when the user gives no `classes` or `speakers`.
    classes: int | tuple[str, ...] | None = None
    speaker_files: list[str] = field(default_factory=list)
    # What packs bring along: speakers by id, and labels.
    speakers: dict[str, str] = field(default_factory=dict)
    label_files: list[str] = field(default_factory=list)
    # The files that the scan reached but that hold no record, such as lists and faulty files.
    other_files: list[str] = field(default_factory=list)
    # A file's only array may go by its own name or by the file's. This is the one that it didn't get.
    other_ids: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ScanRequest:
    """What the caller wants from the files that it scans."""

    role: Literal["frames", "labels", "stats"]
    key: str | None = None
    columns: tuple[Column, ...] | None = None
    label_column: Column | tuple[Column, ...] | None = None
    id_column: Column | None = None
    # If the labels lie in other files, a table may lack the columns that are meant for those.
    labels_apart: bool = False
    follow_links: bool = False
    # Whether missing values are passed on, as NaN or an empty name. Otherwise they are faults.
    keeps_missing: bool = False
    # The names that `classes` declares, with composed accents. They are labels, whatever else they look like.
    class_names: frozenset[str] = frozenset()
    # For labels: the frames of each id, and the files that hold frames and nothing else.
    lengths: Mapping[str, int] = field(default_factory=dict)
    frame_files: frozenset[str] = frozenset()
    # Whether other files are opened with this one, so that made-up ids must differ from theirs.
    among_files: bool = False
    # Whether some of the label files are named after sequences.
    file_a_sequence: bool = False
    report: ScanReport = field(default_factory=ScanReport)
    # The text tables that gave frames, by path, so that their labels come from the same rows.
    tables: dict[str, Any] = field(default_factory=dict)

    @property
    def key_option(self) -> str:
        return "label_key" if self.role == "labels" else "key"
