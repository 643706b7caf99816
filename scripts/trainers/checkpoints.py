"""A checkpoint is a file from `save_params`: the parameters, the optimiser's history, and the rest as JSON."""

import json
from pathlib import Path
from typing import Any, Protocol

from streamer import ConfigError, DataError, Loader
from streamer.device import Array
from streamer.engine import Engine
from trainers.parameters import Parameters, restore
from trainers.settings import Settings

VERSION = 1


class Model(Protocol):
    """What the training loop needs of a model."""

    engine: Engine
    parameters: Parameters

    def learn(self, batch: Any, step: int, rate: float) -> Array:
        """Make one update, and return losses that sum to the batch's mean."""

    def evaluate(self, test: Loader) -> str: ...


def _identity(settings: Settings, train: Loader) -> dict[str, Any]:
    """What has to stay the same. The loader's state vouches for the data and the sampling."""
    free = {*settings.PATHS, "device", "epochs", "checkpoint_every"}
    batches = {f"loader.{name}": getattr(train.options, name) for name in ("batch_size", "drop_last", "dropout")}
    return settings.model_dump(mode="json", exclude=free) | batches


def save(path: Path, model: Model, settings: Settings, train: Loader, step: int) -> None:
    state = {
        "version": VERSION,
        "step": step,
        "settings": _identity(settings, train),
        "engine": model.engine.state_dict(),
        "loader": train.state_dict(),
    }
    model.engine.save_params(path, model.parameters.values | model.parameters.history | {"state": json.dumps(state)})


def resume(path: Path, model: Model, settings: Settings, train: Loader) -> int:
    """Returns the steps made so far."""
    saved = model.engine.load_params(path, device=False)
    try:
        state = json.loads(saved["state"])
        if state["version"] != VERSION:
            raise ConfigError(f"{path} is a version {state['version']} checkpoint, but this reads up to {VERSION}.")
        step, before, random, position = (state[name] for name in ("step", "settings", "engine", "loader"))
    except (KeyError, TypeError, json.JSONDecodeError):
        raise DataError(f"{path} is not a trainer's checkpoint.") from None
    now = _identity(settings, train)
    if changed := [
        f"{name} was {before.get(name)} and is now {now[name]}" for name in now if before.get(name) != now[name]
    ]:
        raise ConfigError(f"can't resume from {path}: {'; '.join(changed)}.")
    restore(model.engine, model.parameters.values | model.parameters.history, saved, path)
    model.engine.load_state_dict(random)
    train.load_state_dict(position)
    return int(step)
