"""A loader's saved position, and the check that it belongs to this data and these options."""

from collections.abc import Mapping
from copy import deepcopy
from numbers import Integral
from typing import Any

from streamer.config import LoaderOptions
from streamer.errors import ConfigError
from streamer.kernels import GatherSpec
from streamer.sampling.cursor import EPOCH_LIMIT
from streamer.store import Store

FORMAT_VERSION = 1

_CHECKSUMS = ("ids", "lengths", "values", "labels")


class StateFormat:
    def __init__(self, store: Store, options: LoaderOptions, spec: GatherSpec, samples: int) -> None:
        self._samples = samples
        sampling = {
            **{
                name: getattr(options, name)
                for name in ("seed", "shuffle", "dilation", "edge", "stride", "trim", "select")
            },
            "window": list(options.context),
            "target_frames": spec.target_frames,
            "target_offset": spec.first_target,
            "samples": samples,
        }
        self._identity: dict[str, dict[str, object]] = {"data": store._fingerprint, "sampling": sampling}

    def write(self, epoch: int, position: int) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, "epoch": epoch, "position": position, **deepcopy(self._identity)}

    def read(self, state: Mapping[str, Any]) -> tuple[int, int]:
        """The epoch and the position."""
        if not isinstance(state, Mapping) or "version" not in state:
            raise ConfigError(f"expected what loader.state_dict() returned, found {state!r:.80}.")
        if state["version"] != FORMAT_VERSION:
            raise ConfigError(
                f"the state has format version {state['version']!r}, but this release reads up to "
                f"{FORMAT_VERSION}. Upgrade streamer."
            )
        differences = []
        for part, current in self._identity.items():
            saved = state.get(part)
            if not isinstance(saved, Mapping):
                raise ConfigError(f"the state is damaged: {part!r} is missing.")
            differences += [
                _describe(name, saved.get(name), now)
                for name, now in current.items()
                if _listed(saved.get(name)) != now
            ]
        if differences:
            raise ConfigError(
                f"the state was saved with other data or sampling options: {'; '.join(differences)}. "
                "Use the same ones, or start from an epoch's beginning with set_epoch."
            )
        epoch, position = state.get("epoch"), state.get("position")
        if (
            not isinstance(epoch, Integral)
            or not isinstance(position, Integral)
            or not (0 <= int(epoch) < EPOCH_LIMIT and 0 <= int(position) < self._samples)
        ):
            raise ConfigError(f"the state is damaged: epoch {epoch!r}, position {position!r} of {self._samples:,}.")
        return int(epoch), int(position)


def _listed(value: object) -> object:
    """Some checkpoint formats bring lists back as tuples."""
    return list(value) if isinstance(value, tuple) else value


def _describe(name: str, saved: object, now: object) -> str:
    if name in _CHECKSUMS:
        return f"the corpus has other {name} (checksum {saved}, now {now})"
    return f"{name} was {saved!r} and is now {now!r}"
