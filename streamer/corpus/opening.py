"""From the options of `Corpus.open` to the records of the frames and the labels, and the speakers."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streamer.config import CorpusOptions
from streamer.config.corpus_options import JoinOptions
from streamer.corpus.classes import declared_names, resolve_classes
from streamer.corpus.contents import Contents
from streamer.corpus.fault_log import FaultLog
from streamer.corpus.joining import join
from streamer.errors import ConfigError, DataError
from streamer.formats import Records, ScanReport, ScanRequest, read_speakers, scan_arrays, scan_files
from streamer.io.locations import is_file
from streamer.io.paths import list_files
from streamer.text import as_name

_USES = {
    "key": "an array of an HDF5, MATLAB or npz file",
    "label_key": "an array of an HDF5, MATLAB or npz file",
    "columns": "columns of a table",
    "label_column": "a column of a table",
    "id_column": "a column of a table",
}


def open_files(options: CorpusOptions, fault_log: FaultLog) -> Contents:
    try:
        return _open_files(options, fault_log)
    except MemoryError:
        raise DataError(f"there isn't enough memory to open {options.frames!r} and hold its labels.") from None


def _open_files(options: CorpusOptions, fault_log: FaultLog) -> Contents:
    class_files = (
        list_files(options.classes) if isinstance(options.classes, str) and options.classes != "sorted" else []
    )
    options = options.model_copy(update={"classes": resolve_classes(options.classes)})
    request = ScanRequest(
        "frames",
        options.key,
        options.columns,
        options.label_column,
        options.id_column,
        labels_apart=options.labels not in (None, options.frames),
        follow_links=options.follow_links,
        keeps_missing=options.missing == "split",
        class_names=declared_names(options.classes),
    )
    frames, report = scan_files(options.frames, request), request.report
    _require_use(options, ("key", "columns"), frames, report.used)
    if len(frames) == 1 and not _names_one_file(options.frames):  # as it would be named among others
        _rename(frames, report, [frames.files[0].stem])

    speakers = options.speakers if options.speakers is not None else report.speaker_files or report.speakers or None
    if speakers is not None:
        report.other_files += () if isinstance(speakers, Mapping) else list_files(speakers)
        speakers = names_by_id(speakers) if isinstance(speakers, Mapping) else read_speakers(speakers)
        _rename(frames, report, speakers)
    labels = _scan_labels(frames, request, options) if len(frames) else None
    if labels is None or labels.rows.any():
        _require_use(options, ("id_column",), frames, report.used)
    if labels is not None or speakers is not None:  # they have to match the ids, which settles the doubt
        report.notes.pop("parts", None)
    if not len(frames):  # only the faults are left to report
        options = options.model_copy(update={"classes": None})
    contents = join(frames, labels, speakers, options, report, fault_log, options.frame_period)
    return replace(contents, other_files=(*report.other_files, *class_files))


def names_by_id(mapping: Mapping[Any, Any]) -> dict[str, str]:
    """None and NaN are how tables say that a name is missing."""
    return {as_name(id): as_name(name) for id, name in mapping.items() if name is not None and name == name}


def scan_label_mapping(labels: Mapping[Any, Any], options: JoinOptions) -> Records:
    pairs = ((as_name(id), () if values is None else values) for id, values in labels.items())
    return scan_arrays(pairs, ScanRequest("labels", keeps_missing=options.missing == "split"))


def _scan_labels(frames: Records, request: ScanRequest, options: CorpusOptions) -> Records | None:
    source = options.frames if options.labels is None and options.label_column is not None else options.labels
    if source is None and not (source := request.report.label_files):
        return None
    report, own = request.report, ScanReport(notes=request.report.notes)
    if isinstance(source, Mapping):
        labels = scan_label_mapping(source, options)
    else:
        lengths = dict(zip(frames.ids, frames.rows.tolist(), strict=True)) | dict.fromkeys(frames.faults, 0)
        lengths |= {other: lengths[id] for id, other in report.other_ids.items() if id in lengths}
        only_frames = frozenset(file.path for file in frames.files if {"npy", "HTK"}.issuperset(frames.formats))
        request = replace(request, role="labels", key=options.label_key, columns=None, report=own)
        labels = scan_files(source, replace(request, lengths=lengths, frame_files=only_frames))
    _require_use(options, ("label_key", "label_column"), labels, own.used)
    report.used |= own.used
    report.other_files += own.other_files + [file.path for file in labels.files]
    report.classes = own.classes

    if len(labels) and options.label_key is None and not labels.codecs[0].is_text:
        ours, theirs = frames[0], labels[0]
        if (ours.file.path, *ours[2:]) == (theirs.file.path, *theirs[2:]) and options.label_column is None:
            raise DataError(
                f"{ours.file.path}: the labels would be the frames themselves. Name the labels' array with "
                "`label_key`; to predict frames, leave `labels` out and use targets='frames'."
            )
    _rename(frames, report, [*labels.ids, *own.other_ids.values()])
    _rename(labels, own, frames.ids)
    is_unnamed = len(labels) == 1 and (labels.ids[0] == labels.files[0].stem or labels.ids[0] in own.other_ids)
    if is_unnamed and labels.ids[0] not in frames.ids and _names_one_file(options.frames) and _names_one_file(source):
        return _paired(frames, labels, report)
    return labels


def _paired(frames: Records, labels: Records, report: ScanReport) -> Records:
    """Two files named outright, such as X.npy and y.npy, can only mean each other if neither has ids."""
    count, rows = len(frames), int(labels.rows[0])
    if count == 1 and (frames.ids[0] == frames.files[0].stem or frames.ids[0] in report.other_ids):
        labels.ids = list(frames.ids)
    elif frames.ids == list(map(str, range(count))) and not frames.faults and rows in (count, frames.rows.sum()):
        lengths = np.ones(count, np.int64) if rows == count else frames.rows
        labels = labels.take(np.zeros(count, np.int64), np.cumsum(lengths) - lengths, lengths)
        labels.ids = list(frames.ids)
    return labels


def _names_one_file(paths: Any) -> bool:
    return isinstance(paths, str) and is_file(paths)


def _rename(records: Records, report: ScanReport, known: Collection[str]) -> None:
    """A file's only array takes its other id, if that is the one that is known."""
    if len(records) == 1 and records.ids[0] not in known and report.other_ids.get(records.ids[0]) in known:
        id, other = records.ids[0], report.other_ids.pop(records.ids[0])
        records.ids, report.other_ids[other] = [other], id


def _require_use(options: CorpusOptions, names: tuple[str, ...], records: Records, used: set[str]) -> None:
    for name in names:
        if getattr(options, name) is not None and name not in used and records.rows.any():
            formats = " and ".join(records.formats) or "in memory"
            raise ConfigError(
                f"{name}: {getattr(options, name)!r} should name {_USES[name]}, but the files have none such "
                f"({records.files[0].path} is {formats}). Correct it, or leave it out."
            )
