"""Train a frame classifier on streamer.engine, and report its frame accuracy on a test set.

python scripts/train_mlp.py configs/fsdd-mlp.yaml --set target_frames=7
"""

from itertools import pairwise
from typing import Annotated, ClassVar, Literal

from pydantic import Field

import streamer
from streamer.config.validation import Integer, Real
from streamer.device import Array
from streamer.engine import Engine
from trainers import loop
from trainers.parameters import Parameters, restore
from trainers.settings import Settings


class MlpSettings(Settings):
    PATHS: ClassVar[tuple[str, ...]] = (*Settings.PATHS, "first_layer")

    hidden: tuple[Annotated[Integer, Field(ge=1)], ...] = (512, 512)
    activation: Literal["relu", "logistic", "tanh"] = "relu"
    target_frames: Integer = Field(1, ge=1)
    dropout: Real = Field(0, ge=0, lt=1)
    max_norm: Real | None = Field(None, gt=0, allow_inf_nan=False)
    first_layer: str | None = None


class Mlp:
    """Layer n has `weights_n`, with a column a unit, and `bias_n`. The last has one softmax a target frame."""

    def __init__(self, engine: Engine, settings: MlpSettings, inputs: int, classes: int) -> None:
        self.engine, self._settings = engine, settings
        sizes = [inputs, *settings.hidden, settings.target_frames * classes]
        shapes = {}
        for n, (fan_in, fan_out) in enumerate(pairwise(sizes), 1):
            shapes |= {f"weights_{n}": (fan_in, fan_out), f"bias_{n}": (fan_out,)}
        self.parameters = Parameters(engine, shapes, settings)
        values, gradients = list(self.parameters.values.values()), list(self.parameters.gradients.values())
        self.weights, self.biases = values[::2], values[1::2]
        self._weight_gradients, self._bias_gradients = gradients[::2], [bias[None] for bias in gradients[1::2]]
        for weights in self.weights:
            engine.randn(out=weights)
            weights *= len(weights) ** -0.5
        self._ones = engine.xp.ones((1, 0), engine.dtype)

    def forward(self, x: Array, training: bool = False) -> tuple[list[Array], list[Array]]:
        """Each layer's input, then the logits; and in training, each hidden layer's derivative."""
        engine, layers, slopes = self.engine, [x], []
        for weights, bias in zip(self.weights, self.biases, strict=True):
            h = engine.dot(layers[-1], weights)
            h += bias
            layers.append(h)
            if weights is not self.weights[-1]:
                slope = engine.xp.empty_like(h)
                self._activate(h, slope)
                if training:
                    engine.dropout(h, self._settings.dropout, also=slope)
                    slopes.append(slope)
        return layers, slopes

    def _activate(self, h: Array, slope: Array) -> None:
        engine = self.engine
        if self._settings.activation == "relu":
            engine.relu(h, h, slope)
        elif self._settings.activation == "logistic":
            engine.logistic_deriv(engine.logistic(h, h), slope)
        else:
            engine.tanh_deriv(engine.xp.tanh(h, out=h), slope)

    def backpropagate(self, x: Array, y: Array) -> Array:
        """Fill in the gradients of the mean cross-entropy, and return each sample's share of it."""
        engine = self.engine
        (*inputs, logits), slopes = self.forward(x, training=True)
        # The loader has checked the labels. Those beyond a sequence's ends are -100, and are ignored.
        loss, delta = engine.softmax_cross_entropy(
            logits, y, self._settings.target_frames, scale=1 / y.size, check=False
        )
        if self._ones.size != len(x):
            self._ones = engine.xp.ones((1, len(x)), engine.dtype)
        for n in reversed(range(len(inputs))):
            engine.dot_tn(inputs[n], delta, self._weight_gradients[n])
            engine.dot(self._ones, delta, self._bias_gradients[n])
            if n:
                delta = engine.dot_nt(delta, self.weights[n])
                delta *= slopes[n - 1]
        return loss

    def learn(self, batch: tuple[Array, Array], step: int, rate: float) -> Array:
        loss = self.backpropagate(*batch)
        self.parameters.update(step, rate)
        if self._settings.max_norm:
            for weights in self.weights:
                self.engine.clip_norm(weights, self._settings.max_norm)
        return loss

    def evaluate(self, test: streamer.Loader) -> str:
        frames, right, total = self._settings.target_frames, 0, 0
        for _, x, y in test.sequences():
            scores = self.engine.log_softmax(self.forward(x)[0][-1], frames)
            right += (streamer.average_predictions(scores, frames).argmax(axis=1) == y).sum()
            total += (y >= 0).sum()
        return f"test frame accuracy {int(right) / max(int(total), 1):.2%}"


def prepare(settings: MlpSettings, resuming: bool) -> tuple[Mlp, streamer.Loader, streamer.Loader]:
    train, test = settings.loaders(targets="index", target_frames=settings.target_frames, target_offset=None)
    engine = Engine(train.store.device, seed=settings.seed)
    with engine.activate():
        model = Mlp(engine, settings, test.batch(0)[0].shape[1], train.store.num_classes)
    if settings.first_layer and not resuming:
        saved = engine.load_params(settings.first_layer, device=False)
        restore(engine, {"weights": model.weights[0], "hidden_bias": model.biases[0]}, saved, settings.first_layer)
    return model, train, test


def main(arguments: list[str] | None = None) -> None:
    loop.main(__doc__, MlpSettings, prepare, arguments)


if __name__ == "__main__":
    main()
