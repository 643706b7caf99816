"""A model's parameters, their gradients, and the rule that updates them."""

import math
from collections.abc import Mapping

from streamer import DataError
from streamer.device import Array
from streamer.engine import Engine
from trainers.settings import Settings

# Each parameter starts at a multiple of this, for BLAS's widest loads.
ALIGNMENT = 64


class Parameters:
    """A model's parameters and gradients, as named views of two long vectors that one call updates."""

    def __init__(self, engine: Engine, shapes: Mapping[str, tuple[int, ...]], settings: Settings) -> None:
        self._engine, self._settings = engine, settings
        places, size = {}, 0
        for name, shape in shapes.items():
            places[name] = slice(size, size + math.prod(shape))
            size += -(-math.prod(shape) // ALIGNMENT) * ALIGNMENT
        self.vector, self.gradient = (engine.xp.zeros(size, engine.dtype) for _ in range(2))
        self.values, self.gradients = (
            {name: vector[places[name]].reshape(shape) for name, shape in shapes.items()}
            for vector in (self.vector, self.gradient)
        )
        names = ("adam_mean", "adam_square") if settings.optimizer == "adam" else ("velocity",)
        self.history = {name: engine.xp.zeros(size, engine.dtype) for name in names}

    def update(self, step: int, rate: float) -> None:
        """Go down the gradient. Steps count from 1."""
        engine, momentum = self._engine, self._settings.momentum
        if self._settings.optimizer == "adam":
            engine.adam_step(self.vector, self.gradient, *self.history.values(), step, rate, (momentum, 0.999))
        else:
            velocity = self.history["velocity"]
            velocity *= momentum
            velocity += self.gradient
            engine.add_scaled(self.vector, velocity, -rate)


def restore(engine: Engine, arrays: Mapping[str, Array], saved: Mapping[str, Array], source: object) -> None:
    """Overwrite each of `arrays` with the saved array of the same name."""
    for name, array in arrays.items():
        found = getattr(saved.get(name), "shape", "none")
        if found != array.shape:
            raise DataError(f"{source}: expected {name!r} of shape {array.shape}, found {found}.")
        engine.asarray(saved[name], out=array)
