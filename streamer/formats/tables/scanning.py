"""From a table and the options to records."""

from collections.abc import Iterator

from streamer.errors import ConfigError, DataError, examples
from streamer.formats.arrays import InMemory
from streamer.formats.episodes import may_miss_ends
from streamer.formats.records import Fault, Record, ScanRequest
from streamer.formats.tables.cautions import note_episodes, note_falling_dates, note_unused_flags
from streamer.formats.tables.columns import ColumnFinder, ColumnSelection, default_features, title
from streamer.formats.tables.delimited import TextTable, layout_of
from streamer.formats.tables.frames import scan_frames
from streamer.formats.tables.labels import scan_labels
from streamer.formats.tables.series import SeriesTable
from streamer.formats.tables.table import Table
from streamer.formats.tables.texts import scan_texts
from streamer.io.files import File, FileSession


def scan_table(
    session: FileSession, file: File, request: ScanRequest, is_parquet: bool, has_suffix: bool
) -> Iterator[Record | Fault]:
    """`has_suffix` says whether the file is named as a text table is."""
    try:
        table = _open(session, file, request, is_parquet)
        entries = _scan(session, file, table, request) if table.has_rows else []
    except DataError as error:
        if file.path in str(error):
            raise
        is_meant = is_parquet or has_suffix or request.role == "labels" or request.columns
        preface = ":" if is_meant else " is text, but no Kaldi archive or scp. As a table,"
        raise DataError(f"{file.path}{preface} {error}") from None
    return iter(entries or [Record.whole(file.stem, file, InMemory(), 0, (0,))])


def _open(session: FileSession, file: File, request: ScanRequest, is_parquet: bool) -> Table:
    if is_parquet:
        from streamer.formats.tables.parquet import Parquet  # slow to import

        return Parquet.open(session, file, request)
    request.report.used |= request.layout_options
    if request.role == "labels" and not request.labels_apart and file.path in request.tables:
        known: TextTable = request.tables.pop(file.path)
        if known.options == layout_of(request):
            return known
    before = next(reversed(request.tables.values()), None)
    table = TextTable.open(session, file, request, before and before.dialect)
    if request.role == "frames":
        request.tables[file.path] = table
    return table


def _scan(session: FileSession, file: File, table: Table, request: ScanRequest) -> list[Record | Fault]:
    finder, report, for_labels = ColumnFinder(table), request.report, request.role == "labels"
    if request.track and request.key is not None and "key" not in report.used:  # else it has chosen this table
        raise ConfigError(
            f"key: {request.key!r} should name an array of an HDF5, MATLAB or npz file, but {file.path} is a table. "
            "Name its columns with `columns`."
        )
    ids = finder.option(request, "id_column", may_lack=request.labels_apart)
    if not ids and not for_labels and not request.track and "episodes" not in report.notes:
        note_episodes(session, file, table, report)
    labels = finder.option(request, "label_column", may_lack=request.labels_apart and not for_labels)
    times = finder.option(request, "time_column", may_lack=request.labels_apart and (for_labels or bool(request.track)))
    are_frames = not for_labels and request.track is None
    chosen = labels if for_labels else finder.option(request, "columns", may_lack=False)
    if request.time_axis and table.lists:
        table = SeriesTable(table, request.per == "frame", f"{file.stem}/" * request.among_files)
        ids = ids or [len(table.names)]
    if request.time_axis and are_frames and (request.time_axis != 1 or not isinstance(table, SeriesTable)):
        raise DataError(
            f"time_axis={request.time_axis} doesn't fit it. A table has a row for each frame, "
            "or with time_axis=1 a whole series such as [3, 1, 4] in each cell"
        )
    if for_labels:
        columns = labels or [column for column in range(len(table.names)) if column not in ids + times]
        if not labels and len(columns) != 1:
            names = [title(table, column) for column in range(len(table.names))]
            raise DataError(
                f"can't tell which column has the labels; it has {examples(names, 12)}. "
                "Name it with `label_column`, and that of the ids, if any, with `id_column`"
            )
    else:
        in_tracks = [found for name in request.track_columns if (found := finder.find(name, "columns")) is not None]
        columns = chosen or default_features(session, table, ids + labels + times + in_tracks, request)
    markers = () if request.per == "token" else request.missing_values
    selection = ColumnSelection(
        table, columns, ids[0] if ids else None, request.keeps_missing, times[0] if times else None, markers
    )
    if for_labels and request.per == "token":
        return scan_texts(session, file, selection, request)
    # A list in each cell is dense targets, but the text `[1]` may be a class.
    if for_labels and len(columns) == 1 and (columns[0] not in table.lists or isinstance(table, TextTable)):
        return scan_labels(session, file, selection, request)
    entries = scan_frames(session, file, selection, report)
    if are_frames and not times:
        note_falling_dates(session, selection, report.notes, file.path)
    if may_miss_ends(request) and not isinstance(table, SeriesTable) and "episodes" not in report.notes:
        note_unused_flags(session, file, selection, labels, request)
    are_single = ids and all(isinstance(entry, Record) and entry.rows == 1 for entry in entries)
    if are_frames and are_single and request.time_axis is None and table.lists.intersection(columns):
        advice = "If each list is a series, give time_axis=1. If not, time_axis=0 says so"
        report.notes.setdefault("lists", f"{file.path}: took each list for one frame. {advice}.")
    report.columns = report.columns or tuple(title(table, column) for column in columns)
    return entries
