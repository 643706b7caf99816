"""Finds, for each id of the frames, that of its labels or its speaker."""

import fnmatch
from collections.abc import Callable, Collection
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError, examples
from streamer.formats import Records
from streamer.text import composed


def match_ids(
    frames: Records, others: Collection[str], noun: str, source: str = "", are_patterns: bool = False
) -> dict[str, str]:
    """Ids match whichever way their accents are stored. Those without a match are left out."""
    matches = {id: id for id in frames.ids if id in others}
    if len(matches) < len(frames.ids):
        by_spelling = {composed(other): other for other in others}
        find = _pattern_finder(others) if are_patterns else lambda id: None
        for id in frames.ids:
            if id not in matches and (other := by_spelling.get(composed(id)) or find(id)) is not None:
                matches[id] = other
    if not matches:
        raise DataError(
            f"the frames and the {noun} have no id in common. The frames in {frames.files[0].path} have "
            f"{examples(frames.ids)}; the {noun}{source} have {examples(others) or 'none'}."
        )
    return matches


def commonest(widths: NDArray[np.int64]) -> int:
    """The first place of the commonest width, so that one odd sequence is the fault even when it comes first."""
    _, firsts, counts = np.unique(widths, return_index=True, return_counts=True)
    return int(firsts[counts == counts.max()].min())


def _pattern_finder(patterns: Collection[str]) -> Callable[[str], str | None]:
    """An MLF's pattern fits an id if one is the end of the other's path, or else through its wildcards."""
    by_name: dict[str, list[str]] = {}
    wild = []
    for pattern in patterns:
        name = composed(pattern.rpartition("/")[2])
        by_name.setdefault(name, []).append(pattern)
        if name == "*" or "?" in name or "*" in name[1:]:
            wild.append(pattern)

    def find(id: str) -> str | None:
        path = "/" + composed(id)
        name = path.rpartition("/")[2]
        fitting = [each for each in by_name.get(name, ()) if composed(f"/{each}").endswith(path) or _fits(path, each)]
        if len(fitting) > 1:
            raise DataError(f"sequence {id!r} fits several entries of the MLF: {examples(fitting)}.")
        # Looked up, since every entry of a large MLF may be written as `*name.lab`.
        by_ending = (each for start in range(len(name)) for each in by_name.get("*" + name[start:], ()))
        return next(chain(fitting, (each for each in chain(by_ending, wild) if _fits(path, each))), None)

    return find


def _fits(path: str, pattern: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return path.endswith("/" + composed(pattern))
    return fnmatch.fnmatchcase(path, "*/" + composed(pattern).replace("[", "[[]"))
