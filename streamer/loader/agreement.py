"""Finds ranks whose loaders differ, which would otherwise repeat samples or hang on unequal epochs."""

import hashlib
import itertools
import json
from collections.abc import Mapping

from streamer.distributed.board import MessageBoard, process_group
from streamer.errors import ConfigError
from streamer.loader.state import differences
from streamer.store.fingerprint import SKETCH

# Everyone compares with these first ranks, which is enough to find any difference.
RANKS_COMPARED = 32

_loaders_so_far = itertools.count()


def compare_with_other_ranks(identity: Mapping[str, object], rank: int, world_size: int) -> None:
    """A rank that comes too late for this one still finds its message, and so makes the comparison itself."""
    group = process_group()
    if world_size == 1 or not group or (group.get_rank(), group.get_world_size()) != (rank, world_size):
        return
    message = json.dumps(identity).encode()
    exact = json.dumps(json.loads(message, object_hook=lambda part: part | {SKETCH: None}), sort_keys=True).encode()
    alike = MessageBoard(f"loader/{hashlib.sha256(exact).hexdigest()}")
    in_turn = MessageBoard(f"turn/{next(_loaders_so_far)}")
    alike.post(message)
    in_turn.post(message)
    for other in range(min(world_size, RANKS_COMPARED)):
        # By content first, since one rank may have used more loaders than another.
        theirs = alike.receive(other) or in_turn.receive(other)
        if theirs and (found := "; ".join(differences(json.loads(theirs), identity, "is {} there and {} here"))):
            raise ConfigError(
                f"rank {other} has other data or options than rank {rank}: {found}. Give every rank the same, "
                "including the seed. A loader that only one rank uses needs world_size=1."
            )
