"""Checks that two sets of features, which are about to be paired by place, have the same names."""

from collections.abc import Sequence

from streamer.errors import DataError, examples
from streamer.text import folded


def check_column_names(ours: Sequence[str] | None, theirs: Sequence[str] | None, subject: str, other: str) -> list[str]:
    """A name that both have in different places is an error. One that only differs may be a renaming, and is a note."""
    # A table with no header has its columns' places for names.
    if not ours or not theirs or all(map(str.isdecimal, ours)) or all(map(str.isdecimal, theirs)):
        return []
    differing = [(our, their) for our, their in zip(ours, theirs, strict=False) if folded(our) != folded(their)]
    if not differing:
        return []
    if {folded(our) for our, _ in differing} & {folded(their) for _, their in differing}:
        raise DataError(
            f"{subject} has the columns {examples(ours, 12)}, but {other} has {examples(theirs, 12)}. "
            "Open both with the same `columns`, or the same list as `key`, which also sets their order."
        )
    mine, others = zip(*differing, strict=True)
    return [
        f"{subject} has {examples(mine, 5)} where {other} has {examples(others, 5)}, and the columns were paired by "
        "place. If they aren't the same features, choose with `columns`."
    ]
