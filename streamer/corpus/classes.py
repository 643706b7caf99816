"""Turns the labels of each sequence, as stored, into class ids or dense targets."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.config.options import MAX_CLASSES
from streamer.corpus.contents import IGNORED_LABEL
from streamer.errors import ConfigError, DataError, examples, suggestion
from streamer.formats import as_float32, read_class_names
from streamer.text import decode_word


def resolve_classes(option: int | str | tuple[str, ...] | None) -> int | str | tuple[str, ...] | None:
    """Read a file of names, and check the names."""
    if option is None or option == "sorted" or isinstance(option, int):
        return option
    names = read_class_names(option) if isinstance(option, str) else option
    error, source = (DataError, option) if isinstance(option, str) else (ConfigError, "classes")
    if not names:
        raise error(f"{source}: the list of class names is empty.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise error(f"{source}: duplicate class name {examples(repeated)}. List each class once.")
    return names


class LabelEncoder:
    """Decides from all the labels whether they are ids, names or dense, then encodes them one by one."""

    def __init__(
        self, labels: Collection[NDArray[Any]], classes: int | str | tuple[str, ...] | None, from_text: bool
    ) -> None:
        self.names = classes if isinstance(classes, tuple) else None
        self.count = classes if isinstance(classes, int) else len(self.names) if self.names else None
        kinds = {array.dtype.kind for array in labels}
        self._ids_by_name: dict[str, int] | None = None
        self._parse_as: type | None = None

        if kinds & {"U", "S"} or (from_text and self.names):
            words = {_word(value) for array in labels for value in np.unique(array).tolist()}
            if from_text and not (self.names and words <= set(self.names)):
                self._parse_as = _number_type(words)
            if self._parse_as is None:
                self._adopt_names(words, classes)
            else:
                kinds = {np.dtype(self._parse_as).kind}
        self.dense = classes is None and not kinds <= {"b", "i", "u"}
        self._width = Counter(array.shape[1] for array in labels).most_common(1)[0][0] if labels else 1

    def _adopt_names(self, words: set[str], classes: object) -> None:
        if classes == "sorted":
            self.names = tuple(sorted(words))
            self.count = len(words)
        elif self.names is None:
            shown = sorted(words, key=lambda word: (_number_type({word}) is not None, word))
            raise DataError(
                f"the labels hold names ({examples(shown)}), so `classes` must list them: "
                "give a list of names, a file of names, or 'sorted'."
            )
        self._ids_by_name = {name: number for number, name in enumerate(self.names)}

    def encode(self, labels: NDArray[Any]) -> NDArray[Any]:
        """(frames,) int32 ids or (frames, K) float32. Raises DataError with the frame at fault."""
        if self._parse_as is not None:
            labels = labels.astype(self._parse_as, copy=False)
        if self.dense:
            return self._encode_dense(labels)
        if labels.shape[1] != 1:
            raise DataError(
                f"expected one class a frame, found labels of shape {labels.shape}. "
                "For dense targets, give floats and no `classes`"
            )
        if self._ids_by_name is not None:
            return self._encode_names(labels[:, 0], self._ids_by_name)
        return self._encode_ids(labels[:, 0])

    def _encode_dense(self, labels: NDArray[Any]) -> NDArray[np.float32]:
        if labels.shape[1] != self._width:
            raise DataError(f"expected labels of width {self._width} like the others, found {labels.shape[1]}")
        dense = as_float32(labels)
        if not np.isfinite(dense).all():
            frame, column = np.argwhere(~np.isfinite(dense))[0]
            raise DataError(f"expected finite labels, found {labels[frame, column]} at frame {frame}, column {column}")
        return dense

    @staticmethod
    def _encode_names(labels: NDArray[Any], ids: dict[str, int]) -> NDArray[np.int32]:
        distinct, places = np.unique(labels, return_inverse=True)
        encoded = np.array([ids.get(_word(value), -1) for value in distinct.tolist()], np.int32)[places]
        if encoded.min() < 0:
            frame = int(np.argmin(encoded))
            name = _word(labels[frame].item())
            raise DataError(
                f"unknown class name {name!r} at frame {frame}; the classes are {examples(ids, 5)}."
                f"{suggestion(name, ids)} Add it to `classes`, or drop start and end markers with `label_trim`"
            )
        return encoded

    def _encode_ids(self, labels: NDArray[Any]) -> NDArray[np.int32]:
        limit = self.count or MAX_CLASSES
        if labels.dtype.kind not in "iu" or labels.min() < 0 or int(labels.max()) >= limit:
            values = labels.astype(np.float64)
            valid = ((values >= 0) & (values < limit) & (values == np.floor(values))) | (values == IGNORED_LABEL)
            if not valid.all():
                frame = int(np.argmin(valid))
                raise DataError(
                    f"label {labels[frame]} at frame {frame} is out of range: expected a whole number from 0 to "
                    f"{limit - 1:,}, or {IGNORED_LABEL} to ignore the frame. Correct the labels or `classes`"
                )
        return labels.astype(np.int32, copy=False)


def _word(value: object) -> str:
    return decode_word(value) if isinstance(value, bytes) else str(value)


def _number_type(words: set[str]) -> type | None:
    for number in (np.int64, np.float64):
        with suppress(ValueError, OverflowError):
            np.array(list(words), str).astype(number)
            return number
    return None
