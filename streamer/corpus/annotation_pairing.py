"""Finds the recording that each set of annotations belongs to."""

from collections.abc import Sequence

from streamer.corpus.fault_log import FaultLog
from streamer.corpus.matching import match_ids
from streamer.formats import Records
from streamer.formats.annotations import Annotations


def pair_annotations(
    frames: Records, annotations: Sequence[Annotations], noun: str, fault_log: FaultLog
) -> dict[int, Annotations]:
    """By the index among the frames."""
    by_id = {each.id: each for each in annotations}
    matches = match_ids(frames, by_id, noun)
    return {index: by_id[matches[id]] for index, id in enumerate(frames.ids) if id in matches}
