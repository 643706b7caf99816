"""Finds, for each id of the frames, that of its labels or its speaker."""

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Collection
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
        find = _PatternIndex(others).find if are_patterns else lambda id: None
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


class _PatternIndex:
    """Finds the pattern of an MLF that fits an id, without trying them all."""

    def __init__(self, patterns: Collection[str]) -> None:
        self._patterns = list(patterns)
        # Places in that list: by each end of a pattern's path, and by the rarest text between its wildcards.
        self._by_end: defaultdict[str, list[int]] = defaultdict(list)
        self._by_text: defaultdict[str, list[int]] = defaultdict(list)
        paths = ["/" + composed(pattern) for pattern in patterns]
        texts = [re.split(r"[*?]", path) for path in paths]
        counts = Counter(chain.from_iterable(texts))
        for place, path in enumerate(paths):
            for slash in re.finditer("/", path):
                self._by_end[path[slash.start() :]].append(place)
            self._by_text[min(texts[place], key=lambda text: (len(text) < 2, counts[text]))].append(place)
        self._lengths = set(map(len, self._by_text))

    def find(self, id: str) -> str | None:
        """A pattern fits an id if one is the end of the other's path, or else through its wildcards."""
        path = "/" + composed(id)
        texts = {path[start : start + length] for length in self._lengths for start in range(len(path) - length + 1)}
        likely = (place for text in texts & self._by_text.keys() for place in self._by_text[text])
        places = {place for place in likely if _fits(path, self._patterns[place])}.union(self._by_end.get(path, ()))
        fitting = {
            self._patterns[place]: composed(self._patterns[place].rpartition("/")[2]) for place in sorted(places)
        }
        name = path.rpartition("/")[2]
        if len(exact := [pattern for pattern in fitting if fitting[pattern] == name]) > 1:
            raise DataError(f"sequence {id!r} fits several entries of the MLF: {examples(exact)}.")
        # Then the longest of those written as `*name.lab`, and then the first in the file.
        endings = {"*" + name[start:]: start for start in range(len(name))} | {name: -1}
        return min(fitting, key=lambda pattern: endings.get(fitting[pattern], len(name)), default=None)


def _fits(path: str, pattern: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return path.endswith("/" + composed(pattern))
    return fnmatch.fnmatchcase(path, "*/" + composed(pattern).replace("[", "[[]"))
