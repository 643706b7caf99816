"""Joins frames, labels and speakers by id, and finds the sequences that don't fit."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.config.options import JoinOptions
from streamer.corpus.classes import LabelEncoder, resolve_classes
from streamer.corpus.contents import Contents
from streamer.corpus.ledger import Ledger
from streamer.errors import ConfigError, DataError, counted, examples
from streamer.formats import Fault, Records, Session


def join(frames: Records, labels: Records | None, speakers: Mapping[str, str] | None, options: JoinOptions) -> Contents:
    classes = resolve_classes(options.classes)
    if labels is None and classes is not None:
        raise ConfigError("`classes` is given, but there are no `labels`.")
    ledger = Ledger(options.on_error)
    kept = _usable_frames(frames, ledger)
    if speakers is not None:
        kept = _with_speakers(frames, kept, speakers, ledger)

    rows, joined, count, names = frames.rows[kept], None, None, None
    if labels is not None and kept:
        stored = _align(frames, labels, _read_labels(frames, kept, labels, ledger), options, ledger)
        from_text = all(codec.is_text for codec in labels.codecs)
        encoder = LabelEncoder([values for _, values, _ in stored.values()], classes, from_text)
        encoded = _encode(labels, stored, encoder, ledger)
        kept, rows = list(encoded), np.array([len(values) for values in encoded.values()], np.int64)
        joined = np.concatenate(list(encoded.values())) if encoded else None
        if joined is not None and not encoder.dense:
            count, names = encoder.count or int(joined.max()) + 1, encoder.names
            if count < 1:
                raise DataError("every label is -100, so the number of classes is unknown. Give `classes`.")
            joined = joined.astype(np.int16) if joined.max() < 1 << 15 else joined
    ledger.conclude(len(kept))

    records = frames.take(np.array(kept, np.int64), 0, rows)
    by_sequence = None if speakers is None else [speakers[id] for id in records.ids]
    return Contents(records, joined, count, names, by_sequence, ledger.reasons, options.on_error)


def _usable_frames(frames: Records, ledger: Ledger) -> list[int]:
    for id, message in frames.faults.items():
        ledger.report(Fault(id, message))
    filled, widths = frames.rows > 0, frames.table["width"]
    for index in np.flatnonzero(~filled).tolist():
        ledger.leave_out(frames.ids[index], "empty", "it is empty: it has no frames")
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
        ledger.report(frames.fault(index, problem))
    kept: list[int] = np.flatnonzero(filled & (widths == widths[model])).tolist()
    return kept


def _require_common_id(frames: Records, others: Collection[str], noun: str, source: str = "") -> None:
    if not any(id in others for id in frames.ids):
        raise DataError(
            f"the frames and the {noun} have no id in common. The frames in {frames.files[0].path} have "
            f"{examples(frames.ids)}; the {noun}{source} have {examples(others) or 'none'}."
        )


def _with_speakers(frames: Records, kept: list[int], speakers: Mapping[str, str], ledger: Ledger) -> list[int]:
    if kept:
        _require_common_id(frames, speakers, "speakers")
    for index in kept:
        if frames.ids[index] not in speakers:
            ledger.report(frames.fault(index, "it has no speaker. Add it to `speakers`"))
    return [index for index in kept if frames.ids[index] in speakers]


def _read_labels(
    frames: Records, kept: list[int], labels: Records, ledger: Ledger
) -> dict[int, tuple[int, NDArray[Any]]]:
    """For each frames record that has labels: their record's number, and their values."""
    numbers = {id: number for number, id in enumerate(labels.ids)}
    if any(id not in numbers and id not in labels.faults for id in frames.ids):
        # The missing labels may lie in a file that is cut or unreadable, whatever id that fault bears.
        for id in sorted(labels.faults.keys() - frames.ids):
            ledger.report(Fault(id, labels.faults[id]))
    source = f" in {labels.files[0].path}" if labels.files else ""
    _require_common_id(frames, numbers | labels.faults, "labels", source)

    found = {}
    with Session() as session:
        for index in kept:
            id = frames.ids[index]
            if id in labels.faults:
                ledger.report(Fault(id, labels.faults[id]))
            elif id not in numbers or not (record := labels[numbers[id]]).rows:
                ledger.leave_out(id, "without labels", "it has no labels")
            else:
                try:
                    found[index] = numbers[id], record.read(session)
                except DataError as error:
                    ledger.report(labels.fault(numbers[id], error))
    return found


def _align(
    frames: Records,
    labels: Records,
    found: dict[int, tuple[int, NDArray[Any]]],
    options: JoinOptions,
    ledger: Ledger,
) -> dict[int, tuple[int, NDArray[Any], int]]:
    """Trim the labels, and add to each entry the length that its sequence will have."""
    lengths = frames.rows.tolist()
    single = [values.size == 1 for index, (_, values) in found.items() if lengths[index] > 1]
    one_a_sequence = 2 * sum(single) > len(single)

    aligned = {}
    head, tail = options.label_trim
    for index, (number, values) in found.items():
        if one_a_sequence and values.size == 1:
            aligned[index] = number, values, lengths[index]
            continue
        trimmed = values[head : max(head, len(values) - tail)]
        if abs(len(trimmed) - lengths[index]) > options.length_tolerance:
            problem = (
                f"it has {counted(lengths[index], 'frame')} but {counted(len(trimmed), 'label')}"
                f"{' after label_trim' if head or tail else ''} in {labels[number].file.path}. `length_tolerance` "
                "cuts a small difference off the end, and `label_trim` drops start and end markers"
            )
            ledger.report(frames.fault(index, problem))
        elif length := min(len(trimmed), lengths[index]):
            aligned[index] = number, trimmed[:length], length
        else:
            ledger.leave_out(frames.ids[index], "without labels", "it has no labels left after label_trim")
    return aligned


def _encode(
    labels: Records, aligned: dict[int, tuple[int, NDArray[Any], int]], encoder: LabelEncoder, ledger: Ledger
) -> dict[int, NDArray[Any]]:
    encoded = {}
    for index, (number, values, length) in aligned.items():
        try:
            values = encoder.encode(values)
        except DataError as error:
            ledger.report(labels.fault(number, error))
        else:
            encoded[index] = values if len(values) == length else np.repeat(values, length, axis=0)
    return encoded
