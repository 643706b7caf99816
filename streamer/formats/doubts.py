"""Tells when the arrays of a file look less like sequences than like the parts of one recording."""

import re
from collections import Counter

from streamer.formats.records import Members

# A corpus of equally long sequences has more of them.
_MOST_PARTS = 16
_NUMBERED_PART = re.compile(r"(?:.*/)?(?:arr|ch|chan|channel|lead)[-_ ]?[0-9]+", re.IGNORECASE)


def sign_of_one_recording(arrays: Members) -> str | None:
    """Such as a signal beside its labels, its times or its other channels. `arrays` are by id."""
    filled = {id: array for id, array in arrays.items() if array.shape and array.shape[0]}
    types = {array.dtype for array in filled.values() if array.shape[1:] in ((), (1,))}
    kinds = {
        "float" if dtype.kind == "f" else dtype.name for dtype in types if dtype is not None and dtype.kind in "biuf"
    }
    if len(kinds) > 1:
        return "their types differ"
    lengths = Counter(array.shape[0] for array in filled.values())
    twins = sum(count for length, count in lengths.items() if count > 1 and length > 1)
    are_ids = all(re.search("[0-9]", id) and not _NUMBERED_PART.fullmatch(id) for id in filled)
    return "their lengths agree" if len(filled) <= _MOST_PARTS and 2 * twins > len(filled) and not are_ids else None
