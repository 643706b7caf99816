"""A loader's saved position, and the check that it belongs to this data and these options."""

from collections.abc import Mapping
from copy import deepcopy
from numbers import Integral
from typing import Any

from streamer.config import LoaderOptions
from streamer.errors import ConfigError, too_new
from streamer.kernels import GatherSpec
from streamer.sampling.cursor import EPOCH_LIMIT
from streamer.store.fingerprint import SKETCH, is_same_sketch

FORMAT_VERSION = 1

_CHECKSUMS = ("ids", "lengths", "values", "labels")
_CHANGE = "was {} and is now {}"

# What a streamed order depends on, or None for the resident one.
Streaming = Mapping[str, object] | None


class StateFormat:
    """Writes a position together with what it applies to, and refuses one that applies to something else."""

    def __init__(self, fingerprint: dict[str, object], options: LoaderOptions, spec: GatherSpec, samples: int) -> None:
        self._samples, y = samples, spec.outputs[1:]
        sampling = {
            **{
                name: getattr(options, name)
                for name in ("seed", "shuffle", "dilation", "edge", "stride", "trim", "select")
            },
            "window": list(options.context),
            "target_frames": y[0].taps if y else 1,
            "target_offset": y[0].first_tap if y else 0,
            "samples": samples,
        }
        self.identity: dict[str, dict[str, object]] = {"data": fingerprint, "sampling": sampling}

    def write(self, epoch: int, position: int, streaming: Streaming = None) -> dict[str, Any]:
        state = {"version": FORMAT_VERSION, "epoch": epoch, "position": position, **deepcopy(self.identity)}
        return state | {"streaming": dict(streaming)} if streaming else state

    def read(self, state: Mapping[str, Any], streaming: Streaming = None) -> tuple[int, int]:
        """The epoch and the position."""
        if not isinstance(state, Mapping) or "version" not in state:
            raise ConfigError(f"expected what loader.state_dict() returned, found {state!r:.80}.")
        if state["version"] != FORMAT_VERSION:
            raise ConfigError(too_new("the state", state["version"], FORMAT_VERSION))
        found = []
        for part, current in self.identity.items():
            if not isinstance(state.get(part), Mapping):
                raise ConfigError(f"the state is damaged: {part!r} is missing.")
            found += differences(state[part], current, _CHANGE)
        if found:
            raise ConfigError(
                f"the state was saved with other data or sampling options: {'; '.join(found)}. "
                "Use the same ones, or start from an epoch's beginning with set_epoch."
            )
        epoch, position = state.get("epoch"), state.get("position")
        if (
            not isinstance(epoch, Integral)
            or not isinstance(position, Integral)
            or not (0 <= int(epoch) < EPOCH_LIMIT and 0 <= int(position) < self._samples)
        ):
            raise ConfigError(f"the state is damaged: epoch {epoch!r}, position {position!r} of {self._samples:,}.")
        if position:
            require_same_order(state.get("streaming"), streaming)
        return int(epoch), int(position)


def require_same_order(saved: object, current: Streaming) -> None:
    if isinstance(saved, Mapping) and current:
        found = differences(saved, current, _CHANGE)
    elif saved or current:
        found = [f"the store {_CHANGE.format(*('streamed' if side else 'resident' for side in (saved, current)))}"]
    else:
        return
    if found:
        raise ConfigError(
            f"the state was saved in mid-epoch, and since then the order has changed: {'; '.join(found)}. A streamed "
            "order depends on `budget`, `dtype` and `world_size`, so change them only between epochs."
        )


def differences(theirs: Mapping[str, Any], ours: Mapping[str, object], wording: str) -> list[str]:
    found = []
    for name, value in ours.items():
        other = theirs.get(name)
        if name == SKETCH:
            found += ["the normalisations have other statistics"] * (not is_same_sketch(other, value))
        # Some checkpoint formats bring lists back as tuples.
        elif (list(other) if isinstance(other, tuple) else other) != value:
            change = wording.format(repr(other), repr(value))
            found.append(
                f"the corpus has other {name} (the checksum {change})" if name in _CHECKSUMS else f"{name} {change}"
            )
    return found
