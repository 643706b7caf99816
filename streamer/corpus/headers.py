"""Notices a header that was read as a label, which `length_tolerance` keeps from being a fault."""

from collections.abc import Sequence

from streamer.corpus.labelling import Labelled
from streamer.formats import Labels, Records
from streamer.formats.tables import TEXT_SUFFIXES
from streamer.text import is_number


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
