"""The sequences that were left out, and why."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError, counted, examples, warn
from streamer.formats import Fault


class NothingUsableError(DataError):
    """Its message has one example, and `reasons` has every one."""

    reasons: dict[str, str]


class Ledger:
    def __init__(self, on_error: str) -> None:
        self._raises = on_error == "raise"
        self._by_kind: defaultdict[str, list[str]] = defaultdict(list)
        self.reasons: dict[str, str] = {}

    def leave_out(self, id: str, kind: str, reason: str) -> None:
        if id not in self.reasons:
            self.reasons[id] = reason
            self._by_kind[kind].append(id)

    def report(self, fault: Fault) -> None:
        if self._raises:
            raise DataError(f"{fault.message.rstrip('.')}. (on_error='skip' leaves faulty sequences out.)")
        self.leave_out(fault.id, "faulty", fault.message)

    def survivors(self, ids: Sequence[str]) -> NDArray[np.int64]:
        """The places of the ids that weren't left out."""
        return np.flatnonzero([id not in self.reasons for id in ids])

    def conclude(self, survivors: int, notes: Sequence[str] = ()) -> None:
        """Sum up in one warning, with the `notes`, or refuse a corpus with nothing left."""
        kinds = "; ".join(f"{len(ids):,} {kind} ({examples(ids)})" for kind, ids in self._by_kind.items())
        faults = self._by_kind.get("faulty")
        first = f" The first fault: {self.reasons[faults[0]].rstrip('.')}." if faults else ""
        if not survivors:
            error = NothingUsableError(
                f"no usable sequence was found: {kinds or 'the list of sequences is empty'}.{first}"
            )
            error.reasons = self.reasons
            raise error
        summary = f"left out {counted(len(self.reasons), 'sequence')}: {kinds}.{first} `skipped` has every reason."
        if sentences := [summary] * bool(self.reasons) + list(notes):
            warn(" ".join(sentences))
