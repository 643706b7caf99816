"""Messages between the ranks of a torch process group.

They go through the group's key-value store. A collective would hang whenever one rank does what the others
don't, such as loading a validation set.
"""

import os
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

# How long a rank waits for another to turn up before it goes on alone.
ARRIVAL_SECONDS = 10.0
# How long one that has turned up may be silent.
SILENCE_SECONDS = 120.0
POLL_SECONDS = 0.01
# The store refuses values over 8 MiB.
PART_BYTES = 4 << 20


def process_group() -> Any:
    """The module `torch.distributed` if a process group exists, else None."""
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def _key_value_store(distributed: Any) -> Any:
    """None if this torch hides it elsewhere, or it can't do what is needed. Each rank then works alone."""
    try:
        store = distributed.distributed_c10d._get_default_store()
        key = f"streamer/self-test/{distributed.get_rank()}"
        store.set(key, b"ok")
        return store if store.check([key]) and store.get(key) == b"ok" and store.add(f"{key}/count", 1) else None
    except (AttributeError, RuntimeError, TypeError, ValueError):
        return None


class MessageBoard:
    """Where each rank posts one message on a topic."""

    def __init__(self, topic: str) -> None:
        distributed = process_group()
        self.rank: int = distributed.get_rank() if distributed else 0
        self.world_size: int = distributed.get_world_size() if distributed else 1
        self._store = _key_value_store(distributed) if self.world_size > 1 else None
        # torchrun's store outlives the workers that it restarts.
        self._prefix = f"streamer/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{topic}"
        self._arrival_deadline = time.monotonic() + ARRIVAL_SECONDS

    def _ask(self, question: Callable[[Any], Result]) -> Result | None:
        try:
            return None if self._store is None else question(self._store)
        except RuntimeError:  # the process that holds the store has gone
            self._store = None
            return None

    def count(self, name: str, step: int = 1, rank: int | None = None) -> int:
        """Add to a counter of this rank's or another's, and return its value."""
        key = f"{self._prefix}/{self.rank if rank is None else rank}/{name}"
        return self._ask(lambda store: int(store.add(key, step))) or 0

    def pulse(self) -> None:
        """Say that this rank is at work on its message."""
        self.count("pulse")

    def post(self, message: bytes) -> None:
        """An empty message says that there will be none."""
        starts = range(0, len(message), PART_BYTES)

        def write(store: Any) -> None:
            for number, start in enumerate(starts):
                store.set(f"{self._prefix}/{self.rank}/{number}", message[start : start + PART_BYTES])
            store.set(f"{self._prefix}/{self.rank}/parts", str(len(starts)))

        self._ask(write)

    def receive(self, rank: int) -> bytes | None:
        """A rank's message, or None if it has none, doesn't turn up, or falls silent."""
        folder = f"{self._prefix}/{rank}"

        def read(store: Any) -> bytes:
            return b"".join(store.get(f"{folder}/{number}") for number in range(int(store.get(f"{folder}/parts"))))

        pulses, deadline = 0, self._arrival_deadline
        while not self._ask(lambda store: store.check([f"{folder}/parts"])):
            if (latest := self.count("pulse", 0, rank)) > pulses:
                pulses, deadline = latest, time.monotonic() + SILENCE_SECONDS
            if self._store is None or time.monotonic() > deadline:
                return None
            time.sleep(POLL_SECONDS)
        return self._ask(read) or None
