"""Finds, for each id of the frames, that of its labels or its speaker."""

import fnmatch
from collections.abc import Callable, Collection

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


def _pattern_finder(patterns: Collection[str]) -> Callable[[str], str | None]:
    """An MLF's pattern fits an id if one is the end of the other's path, or else through its wildcards."""
    by_name: dict[str, list[str]] = {}
    for pattern in patterns:
        by_name.setdefault(composed(pattern.rpartition("/")[2]), []).append(pattern)
    wild = [pattern for name, alike in by_name.items() if "*" in name or "?" in name for pattern in alike]

    def find(id: str) -> str | None:
        path = "/" + composed(id)
        fitting = [
            pattern
            for pattern in by_name.get(path.rpartition("/")[2], ())
            if composed(f"/{pattern}").endswith(path) or _fits(path, pattern)
        ]
        if len(fitting) > 1:
            raise DataError(f"sequence {id!r} fits several entries of the MLF: {examples(fitting)}.")
        return next(iter(fitting), None) or next((pattern for pattern in wild if _fits(path, pattern)), None)

    return find


def _fits(path: str, pattern: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return path.endswith("/" + composed(pattern))
    return fnmatch.fnmatchcase(path, "*/" + composed(pattern).replace("[", "[[]"))
