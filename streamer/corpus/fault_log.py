"""The sequences that were left out and why, and the guesses that the user should hear of."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError, counted, examples, warn
from streamer.formats import Fault

_FAULTY = "faulty"


class NothingUsableError(DataError):
    """Every sequence was left out. The message has one example, and the fault log has them all."""


class FaultLog:
    """Collects what was left out or guessed. `warns` is off for a caller that reports the entries itself."""

    def __init__(self, on_error: str, warns: bool = True) -> None:
        self.raises, self._warns = on_error == "raise", warns
        self._by_kind: defaultdict[str, list[str]] = defaultdict(list)
        self.reasons: dict[str, str] = {}
        self.notes: list[str] = []

    @property
    def faults(self) -> dict[str, str]:
        """Those of `reasons` that `on_error` decides about. The other sequences just have nothing to give."""
        return {id: self.reasons[id] for id in self._by_kind.get(_FAULTY, ())}

    def leave_out(self, id: str, kind: str, reason: str) -> None:
        if id not in self.reasons:
            self.reasons[id] = reason
            self._by_kind[kind].append(id)

    def report(self, fault: Fault) -> None:
        if self.raises:
            raise DataError(f"{fault.message.rstrip('.')}. (on_error='skip' leaves faulty sequences out.)")
        self.leave_out(fault.id, _FAULTY, fault.message)

    def tell(self, note: str) -> None:
        """For what is found after `conclude`."""
        self.notes.append(note)
        if self._warns:
            warn(note)

    def survivors(self, ids: Sequence[str]) -> NDArray[np.int64]:
        """The places of the ids that weren't left out."""
        return np.flatnonzero([id not in self.reasons for id in ids])

    def conclude(self, survivors: int) -> None:
        """Sum up in one warning, or refuse a corpus with nothing left."""
        kinds = "; ".join(f"{len(ids):,} {kind} ({examples(ids)})" for kind, ids in self._by_kind.items())
        faults = self._by_kind.get(_FAULTY)
        first = f" The first fault: {self.reasons[faults[0]].rstrip('.')}." if faults else ""
        if not survivors:
            found = kinds or "the list of sequences is empty"
            raise NothingUsableError(f"no usable sequence was found: {found}.{first}")
        summary = f"left out {counted(len(self.reasons), 'sequence')}: {kinds}.{first} `skipped` has every reason."
        if self._warns and (sentences := [summary] * bool(self.reasons) + self.notes):
            warn(" ".join(sentences))
