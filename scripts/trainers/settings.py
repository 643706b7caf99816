"""A trainer's YAML file, and the loaders that it names."""

import os
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from streamer import ConfigError, Loader
from streamer.config import read_job
from streamer.config.job import apply_setting, read_yaml
from streamer.config.validation import Integer, Options, Real
from streamer.loader.from_config import load_job


class Settings(Options):
    """The options that every trainer's YAML file has."""

    PATHS: ClassVar[tuple[str, ...]] = ("train", "test")

    version: Integer = Field(1, ge=1, le=1)
    train: str
    test: str
    device: str | None = None
    seed: Integer = Field(0, ge=0, lt=1 << 64)
    epochs: Integer = Field(5, ge=1)
    optimizer: Literal["adam", "momentum"] = "adam"
    learning_rate: Real = Field(1e-3, gt=0, allow_inf_nan=False)
    schedule: Literal["constant", "linear"] = "constant"
    momentum: Real = Field(0.9, ge=0, lt=1)
    checkpoint_every: Integer | None = Field(None, ge=1)

    @classmethod
    def read(cls, path: Path, changes: list[str]) -> Self:
        """Paths in the file are relative to it. Those in `changes` are relative to the working directory."""
        path = Path(os.path.expanduser(path))
        values = read_yaml(str(path))
        if not isinstance(values, dict):
            raise ConfigError(f"{path}: expected a YAML mapping of options.")
        for name in cls.PATHS:
            if isinstance(values.get(name), str):
                values[name] = str(path.parent / os.path.expanduser(values[name]))
        for change in changes:
            apply_setting(values, change, example="epochs=10")
        return cls.checked(values, str(path))

    def loaders(self, **options: Any) -> tuple[Loader, Loader]:
        """For training, with these options, and for testing, on the same device and with the same windows."""
        fixed = {"framework": "native", "layout": "flat", "dtype": "float32", "rank": 0, "world_size": 1}
        job = read_job(self.train, [f"store.device={self.device}"] if self.device else [])
        if job.loader.outputs:
            raise ConfigError(f"{self.train} has `outputs`, but this trainer takes (x, y). Give it a `window` instead.")
        train = Loader(load_job(job), **job.loader.given() | fixed | {"seed": self.seed} | options)

        store = load_job(read_job(self.test, [f"store.device={train.store.device}"]))
        if store.dim != train.store.dim:
            raise ConfigError(
                f"{self.test} gives {store.dim} features a frame and {self.train} gives {train.store.dim}. "
                "Name the training config in the test config's store.like."
            )
        ours, theirs = store.corpus.class_names, train.store.corpus.class_names
        if options["targets"] != "none" and ours and theirs and ours != theirs:
            raise ConfigError(f"{self.test} and {self.train} name other classes. Give both the same corpus.classes.")
        shared = {
            name: getattr(train.options, name) for name in ("window", "dilation", "edge", "targets", "batch_size")
        }
        shared["transforms"] = [step for step in train.options.transforms if step.normalize]
        return train, Loader(store, shuffle=False, **fixed, **shared)
