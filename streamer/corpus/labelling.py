"""Reads the labels of each sequence, fits them to its frames, and encodes them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.config.corpus_options import JoinOptions, TrackOptions
from streamer.corpus.classes import Classes, LabelEncoder, declared_names, ids_that_look_like_names, renumbering
from streamer.corpus.fault_log import FaultLog
from streamer.corpus.matching import match_ids
from streamer.errors import ConfigError, DataError, counted, format_bytes
from streamer.formats import Fault, LabelContext, Labels, Records, limits
from streamer.formats.tables import TEXT_SUFFIXES
from streamer.io.files import FileSession
from streamer.text import is_number

DEFAULT_PERIOD = 0.01


class Labelled(NamedTuple):
    """A sequence's labels, with the places of its records among the frames and among the labels."""

    frames_index: int
    labels_index: int
    labels: Labels


def read_labels(
    frames: Records,
    kept: list[int],
    labels: Records,
    classes: Classes,
    period: float | None,
    options: JoinOptions,
    fault_log: FaultLog,
) -> list[Labelled]:
    numbers = _find_labels(frames, kept, labels, fault_log)
    soft_width = _soft_width(labels, list(numbers.values()), classes)
    lengths, codecs, found = frames.rows.tolist(), frames.table["codec"].tolist(), []
    class_names = declared_names(classes)
    with FileSession() as session:
        for index, number in numbers.items():
            record = labels[number]
            own_period = period or frames.codecs[codecs[index]].period
            context = LabelContext(
                lengths[index],
                own_period or DEFAULT_PERIOD,
                sum(options.label_trim),
                isinstance(classes, str | tuple),
                class_names,
                is_period_assumed=not own_period,
                tolerance=options.length_tolerance,
            )
            try:
                if record.codec.is_sparse:
                    if not soft_width:
                        raise DataError("found posteriors, but the other sequences have none")
                    record = record._replace(stored_width=soft_width, width=soft_width)
                values = record.codec.read_labels(session, record, context)
                if soft_width and not record.codec.is_sparse:
                    values = _as_empty_posteriors(values, soft_width)
            except DataError as error:
                fault_log.report(labels.fault(number, error)._replace(id=frames.ids[index]))
                continue
            if values.rows:
                found.append(Labelled(index, number, values))
            else:
                fault_log.leave_out(frames.ids[index], "without labels", "it has no labels")
    return found


def _find_labels(frames: Records, kept: list[int], labels: Records, fault_log: FaultLog) -> dict[int, int]:
    """For each frames record that has labels, their record's number."""
    numbers = {id: number for number, id in enumerate(labels.ids)}
    if any(id not in numbers and id not in labels.faults for id in frames.ids):
        # The missing labels may lie in a file that is cut or unreadable, whatever id that fault bears.
        for id in sorted(labels.faults.keys() - frames.ids):
            fault_log.report(Fault(id, labels.faults[id]))
    source = f" in {labels.files[0].path}" if labels.files and labels.formats else ""
    are_patterns = any(codec.has_patterns for codec in labels.codecs)
    matches = match_ids(frames, numbers | labels.faults, "labels", source, are_patterns)

    found, rows = {}, labels.rows.tolist()
    for index in kept:
        id = frames.ids[index]
        match = matches.get(id, id)
        if match in labels.faults:
            fault_log.report(Fault(id, labels.faults[match]))
        elif match in numbers and rows[numbers[match]]:
            found[index] = numbers[match]
        else:
            fault_log.leave_out(id, "without labels", "it has no labels")
    return found


def _are_sparse(labels: Records, numbers: list[int]) -> NDArray[np.bool_]:
    return np.take(np.array([codec.is_sparse for codec in labels.codecs], bool), labels.table["codec"][numbers])


def _soft_width(labels: Records, numbers: list[int], classes: Classes) -> int:
    """The number of classes if the labels are mostly posteriors, else 0."""
    sparse = _are_sparse(labels, numbers)
    if not sparse.any() or 2 * sparse.sum() < len(sparse):
        return 0
    if isinstance(classes, str):
        raise ConfigError("classes: posteriors have no names to sort. Give a count or a list of names.")
    table = labels.table[numbers]
    width = len(classes) if isinstance(classes, tuple) else classes or int(table["width"][sparse].max())
    if (size := 4 * width * int(table["stored_rows"].sum())) > limits.MAX_SOFT_TARGET_BYTES:
        raise DataError(
            f"the posteriors in {labels[numbers[0]].file.path} would take {format_bytes(size)} as soft targets of "
            f"{width:,} classes; the limit is {format_bytes(limits.MAX_SOFT_TARGET_BYTES)}. Use an alignment."
        )
    return width


def _as_empty_posteriors(labels: Labels, width: int) -> Labels:
    """In binary, frames that all have no weight are the same bytes as an alignment of zeros."""
    if labels.values.dtype.kind != "i" or labels.values.any():
        raise DataError("expected posteriors as in the other sequences")
    return Labels(np.zeros((labels.rows, width), np.float32))


def only_label(labels: Labels, frames: int) -> Labels:
    """The one row of a sequence. A table repeats it for each frame, and dense labels may be a vector."""
    if labels.rows == 1:
        return labels
    values = labels.by_frame(labels.values)
    if len(values) == frames and (values == values[0]).all():
        return labels.cut(0, 1)
    if values.dtype.kind == "f" and values.shape[1] == 1 and 0 < len(values) != frames:
        return Labels(values.T)
    found = f"{counted(labels.rows, 'row')} for its {counted(frames, 'frame')}"
    raise DataError(f"expected one row, as per='sequence' says, found {found}")


def align(
    frames: Records, labels: Records, found: list[Labelled], options: JoinOptions, fault_log: FaultLog
) -> tuple[list[Labelled], bool]:
    """Trim the labels, so that each sequence has as many as it will have frames. Also says if each was given one."""
    lengths = frames.rows.tolist()
    single = [each.labels.is_single for each in found if lengths[each.frames_index] > 1]
    is_declared = "labels" in options.tracks and options.tracks["labels"].per == "sequence"
    one_a_sequence = is_declared or 2 * sum(single) > len(single)

    aligned, repeated = [], 0
    head, tail = options.label_trim
    for index, number, values in found:
        if is_declared:
            try:
                values = only_label(values, lengths[index])
            except DataError as error:
                fault_log.report(Fault.at(labels[number].file.path, frames.ids[index], error))
                continue
        if is_declared or (one_a_sequence and values.is_single):
            repeated += 1
            aligned.append(
                Labelled(index, number, Labels(values.by_frame(values.values), np.broadcast_to(0, lengths[index])))
            )
            continue
        count = max(values.rows - head - tail, 0)
        if abs(count - lengths[index]) > options.length_tolerance:
            problem = (
                f"it has {counted(lengths[index], 'frame')} but {counted(count, 'label')}"
                f"{' after label_trim' if head or tail else ''} in {labels[number].file.path}. "
                f"{_length_advice(lengths[index], count)}"
            )
            fault_log.report(frames.fault(index, problem))
        elif length := min(count, lengths[index]):
            aligned.append(Labelled(index, number, values.cut(head, head + length)))
        else:
            fault_log.leave_out(frames.ids[index], "without labels", "it has no labels left after label_trim")
    return aligned, repeated == len(aligned)


def _length_advice(frames: int, labels: int) -> str:
    advice = "`length_tolerance` cuts a small difference off the end, and `label_trim` drops start and end markers"
    if not labels or (every := round(frames / labels)) < 2 or abs(frames - every * labels) >= every:
        return advice
    return (
        f"If each label stands for {every:,} frames, give them in `tracks` under a name of your own, "
        f"as in {{stage: {{files: ..., classes: sorted, every: {every}}}}}. {advice}"
    )


class EncodedLabels(NamedTuple):
    """The labels of all sequences, joined as class ids or dense targets."""

    # Places in the list that was encoded.
    survivors: NDArray[np.int64]
    labels: NDArray[Any] | None
    num_classes: int | None
    class_names: tuple[str, ...] | None


def encode(
    ids: Sequence[str],
    labels: Records,
    aligned: list[Labelled],
    classes: Classes,
    stored: Classes,
    report: Callable[[Fault], None],
    track: TrackOptions | None,
    notes: list[str],
) -> EncodedLabels:
    """`stored` are the classes that the labels' file declares."""
    classes = "auto" if classes is None and track and track.classes == "auto" else classes
    # For posteriors, `classes` has given the width.
    classes = None if _are_sparse(labels, [each.labels_index for each in aligned]).any() else classes
    from_text = all(codec.is_text for codec in {labels.codecs[i] for i in set(labels.table["codec"][labels.rows > 0])})
    arrays = [each.labels.values for each in aligned if each.labels.rows]
    encoder = LabelEncoder(arrays, classes, from_text, renumbering(stored, classes), track, isinstance(stored, tuple))
    may_be_names = not from_text and not isinstance(stored, tuple)
    if isinstance(classes, tuple) and may_be_names and (note := ids_that_look_like_names(arrays, classes)):
        notes.append(note)
    encoded = {}
    for place, (id, (_, number, values)) in enumerate(zip(ids, aligned, strict=True)):
        try:
            encoded[place] = encoder.encode(values)
        except DataError as error:
            report(Fault.at(labels[number].file.path, id, error))
    survivors = np.array(list(encoded), np.int64)
    # Column-major labels, such as MATLAB's, would stay so, and be copied whole for each slab or chunk.
    joined = np.ascontiguousarray(np.concatenate(list(encoded.values()))) if encoded else None
    if joined is None or encoder.dense:
        return EncodedLabels(survivors, joined, None, None)
    if (count := encoder.count or int(joined.max(initial=-1)) + 1) < 1:
        cause = "every label is -100" if len(joined) else "every sequence has no tokens"
        raise DataError(f"{cause}, so the number of classes is unknown. Give `classes`.")
    return EncodedLabels(survivors, joined, count, encoder.names)


def hidden_header(frames: Records, labels: Records, found: Sequence[Labelled], tail: int) -> str | None:
    """A note, if the label files that don't fit their frames start as if with a header. `tail` labels are trimmed."""
    texts = [each for each in found if each.labels.rows > 1 and labels[each.labels_index].codec.may_hide_header]
    misfits = [each for each in texts if each.labels.rows - tail != frames.rows[each.frames_index]]
    if not misfits:
        return None
    file, word = labels[misfits[0].labels_index].file, _word(misfits[0].labels, 0)
    is_table = file.suffix in TEXT_SUFFIXES
    if word == "0":  # as pandas calls a column with no name; but silence has that id too, and lasts longer
        are_brief = 2 * sum(_word(each.labels, 1) != word for each in texts) >= len(texts)
        is_likely = (is_table or are_brief) and all(_word(each.labels, 0) == word for each in texts)
    else:
        later = (each.labels.cut(1, each.labels.rows).values for each in texts)
        is_likely = is_table and not is_number(word) and not any(word in values for values in later)
    if not is_likely:
        return None
    return (
        f"{file.path}: took its first line, {word!r}, for a label, and `length_tolerance` allowed the difference in "
        f"length. If that is a header, the labels are a frame late: label_trim=(1, {tail}) drops it."
    )


def _word(labels: Labels, frame: int) -> str:
    return str(labels.values[frame if labels.places is None else labels.places[frame], 0])
