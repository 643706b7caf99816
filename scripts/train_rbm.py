"""Train a Gaussian-binary RBM by CD-1 on unlabelled windows, and report its held-out reconstruction error.

python scripts/train_rbm.py configs/fsdd-rbm.yaml
python scripts/train_mlp.py configs/fsdd-mlp.yaml --set first_layer=fsdd-rbm.h5 --set activation=logistic
"""

from typing import Literal

from pydantic import Field

import streamer
from streamer.config.validation import Integer, Real
from streamer.device import Array
from streamer.engine import Engine
from trainers import loop
from trainers.parameters import Parameters
from trainers.settings import Settings


class RbmSettings(Settings):
    hidden: Integer = Field(512, ge=1)
    optimizer: Literal["adam", "momentum"] = "momentum"
    weight_decay: Real = Field(2e-4, ge=0, allow_inf_nan=False)


class Rbm:
    """The visible units have unit variance, so the frames should be normalised."""

    def __init__(self, engine: Engine, settings: RbmSettings, inputs: int) -> None:
        self.engine, self._settings = engine, settings
        shapes = {"weights": (inputs, settings.hidden), "hidden_bias": (settings.hidden,), "visible_bias": (inputs,)}
        self.parameters = Parameters(engine, shapes, settings)
        self._weights, self._hidden_bias, self._visible_bias = self.parameters.values.values()
        engine.randn(out=self._weights)
        self._weights *= 0.01

    def hidden_probabilities(self, visible: Array) -> Array:
        h = self.engine.dot(visible, self._weights)
        h += self._hidden_bias
        return self.engine.logistic(h, h)

    def visible_means(self, hidden: Array) -> Array:
        v = self.engine.dot_nt(hidden, self._weights)
        v += self._visible_bias
        return v

    def learn(self, x: Array, step: int, rate: float) -> Array:
        engine, share = self.engine, 1 / len(x)
        weights, hidden_bias, visible_bias = self.parameters.gradients.values()
        h = self.hidden_probabilities(x)
        rebuilt = self.visible_means(engine.bernoulli(h))
        h_rebuilt = self.hidden_probabilities(rebuilt)

        # The gradient to go down is the reconstruction's statistics less the data's.
        engine.dot_tn(rebuilt, h_rebuilt, weights, alpha=share)
        engine.dot_tn(x, h, weights, alpha=-share, beta=1)
        engine.add_scaled(weights, self._weights, self._settings.weight_decay)
        h_rebuilt -= h
        h_rebuilt.mean(axis=0, out=hidden_bias)
        rebuilt -= x
        rebuilt.mean(axis=0, out=visible_bias)
        self.parameters.update(step, rate)
        return engine.columnwise_dot(rebuilt, rebuilt) / x.size

    def evaluate(self, test: streamer.Loader) -> str:
        squares, count = 0.0, 0
        for x in test:
            error = self.visible_means(self.hidden_probabilities(x)) - x
            squares += float(self.engine.columnwise_dot(error, error).sum())
            count += x.size
        return f"held-out reconstruction error {squares / count:.4f}"


def prepare(settings: RbmSettings, _resuming: bool) -> tuple[Rbm, streamer.Loader, streamer.Loader]:
    train, test = settings.loaders(targets="none", target_frames=1, target_offset=None, dropout=0)
    engine = Engine(train.store.device, seed=settings.seed)
    with engine.activate():
        return Rbm(engine, settings, test.batch(0).shape[1]), train, test


def main(arguments: list[str] | None = None) -> None:
    loop.main(__doc__, RbmSettings, prepare, arguments)


if __name__ == "__main__":
    main()
