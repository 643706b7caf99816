"""Joins frames, labels and speakers by id, and finds the sequences that don't fit."""

from collections.abc import Mapping

import numpy as np

from streamer.config.corpus_options import JoinOptions
from streamer.corpus import gaps
from streamer.corpus.classes import choose_classes, look_alikes
from streamer.corpus.contents import Contents
from streamer.corpus.fault_log import FaultLog
from streamer.corpus.labelling import align, encode, hidden_header, read_labels
from streamer.corpus.matching import match_ids
from streamer.corpus.tracks import FileTrack, HostTrack, Track
from streamer.errors import ConfigError, counted, examples
from streamer.formats import Fault, Records, ScanReport


def join(
    frames: Records,
    labels: Records | None,
    speakers: Mapping[str, str] | None,
    options: JoinOptions,
    report: ScanReport,
    fault_log: FaultLog,
    frame_period: float | None = None,
) -> Contents:
    classes = choose_classes(options.classes, report.classes)
    if labels is None and classes is not None:
        raise ConfigError("`classes` is given, but there are no `labels`.")
    fault_log.notes += _notes(report)
    kept = _usable_frames(frames, fault_log)
    speaker_of = {} if speakers is None else _speakers_by_index(frames, kept, speakers, fault_log)
    kept = kept if speakers is None else list(speaker_of)

    labelled, rows = None, frames.rows[kept]
    if labels is not None and kept:
        found = read_labels(frames, kept, labels, classes, frame_period, sum(options.label_trim), fault_log)
        labelled = align(frames, labels, found, options, fault_log)
        head, tail = options.label_trim
        if options.length_tolerance and not head and (note := hidden_header(frames, labels, found, tail)):
            fault_log.notes.append(note)
        kept = [each.frames_index for each in labelled]
        rows = np.array([each.labels.rows for each in labelled], np.int64)
    records = frames.take(np.array(kept, np.int64), 0, rows)
    if options.missing == "split":
        records, kept, labelled = gaps.split(records, kept, labelled, classes, fault_log)

    joined, count, names = None, None, None
    if labels is not None and labelled:
        survivors, joined, count, names = encode(records.ids, labels, labelled, classes, report.classes, fault_log)
        records, kept = records.take(survivors, 0, records.rows[survivors]), [kept[i] for i in survivors.tolist()]
    if classes == "sorted" and (alike := look_alikes(names or ())):
        fault_log.notes.append(f"the classes {examples(alike)} differ only in spelling. Is one of them a typo?")
    fault_log.conclude(len(kept))

    by_sequence = None if speakers is None else [speaker_of[index] for index in kept]
    tracks: dict[str, Track] = {"frames": FileTrack(records, report.columns, report.skipped_columns)}
    if joined is not None:
        tracks["labels"] = HostTrack(joined, tracks["frames"].starts, count, names)
    return Contents(tracks, by_sequence, fault_log.reasons, options.on_error)


def _notes(report: ScanReport) -> list[str]:
    skipped = report.skipped_columns
    reasons = "; ".join(f"{name!r} ({reason})" for name, reason in list(skipped.items())[:8])
    columns = (
        f"left out {counted(len(skipped), 'column')}: {reasons}. `skipped_columns` has every reason, "
        "and `columns` chooses without a warning."
    )
    return [columns] * bool(skipped) + list(report.notes.values())


def _usable_frames(frames: Records, fault_log: FaultLog) -> list[int]:
    for id, message in frames.faults.items():
        fault_log.report(Fault(id, message))
    filled, widths = frames.rows > 0, frames.table["width"]
    for index in np.flatnonzero(~filled).tolist():
        fault_log.leave_out(frames.ids[index], "empty", "it is empty: it has no frames")
    if not filled.any():
        return []
    # The commonest width counts, so that one odd sequence is the fault even when it comes first.
    _, firsts, counts = np.unique(widths[filled], return_index=True, return_counts=True)
    model = np.flatnonzero(filled)[firsts[counts == counts.max()].min()]
    for index in np.flatnonzero(filled & (widths != widths[model])).tolist():
        problem = (
            f"expected width {widths[model]} like {frames.ids[model]!r}, found {widths[index]} features a frame. "
            "Rows must be frames; if the file holds other arrays too, choose with `key`"
        )
        fault_log.report(frames.fault(index, problem))
    kept: list[int] = np.flatnonzero(filled & (widths == widths[model])).tolist()
    return kept


def _speakers_by_index(
    frames: Records, kept: list[int], speakers: Mapping[str, str], fault_log: FaultLog
) -> dict[int, str]:
    matches = match_ids(frames, speakers, "speakers") if kept else {}
    for index in kept:
        if frames.ids[index] not in matches:
            fault_log.report(frames.fault(index, "it has no speaker. Add it to `speakers`"))
    return {index: speakers[matches[frames.ids[index]]] for index in kept if frames.ids[index] in matches}
