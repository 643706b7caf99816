"""CSV, TSV and Parquet. A row is a frame. The modules here need pyarrow, so they are imported late."""

from collections.abc import Iterator
from dataclasses import dataclass

from streamer.formats.extras import import_extra
from streamer.formats.records import Fault, Record, ScanRequest
from streamer.io.files import File, FileSession
from streamer.text import is_text

TEXT_SUFFIXES = (".csv", ".tsv")
SUFFIXES = (*TEXT_SUFFIXES, ".parquet", ".pq")


def is_parquet(head: bytes) -> bool:
    return head.startswith(b"PAR1") and not is_text(head)  # a header may start with a column PAR1


@dataclass(frozen=True)
class _TableFormat:
    """Text tables or Parquet, as a format."""

    NAME: str

    def scan(self, session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
        import_extra("pyarrow", "tables", f"{file.path} looks like a table, and")
        from streamer.formats.tables.scanning import scan_table

        return scan_table(session, file, request, is_parquet=self is PARQUET, has_suffix=file.suffix in TEXT_SUFFIXES)


CSV, PARQUET = _TableFormat("CSV"), _TableFormat("Parquet")
