"""The engine's random operations. docs/engine.md defines their numbers."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from streamer.device import Array
from streamer.engine.arrays import ArrayOperations
from streamer.engine.checks import as_shape, number, plain, whole_number
from streamer.engine.interface import DrawKey
from streamer.errors import ConfigError, too_new

STATE_VERSION = 1


class RandomOperations(ArrayOperations):
    """The random numbers and dropout of an `Engine`, and the state that repeats them."""

    _next_draw: DrawKey

    @property
    def seed(self) -> int:
        return self._next_draw.seed

    def state_dict(self) -> dict[str, int]:
        """Where the random numbers have got to, as a small JSON-safe dict that suits any device."""
        return {"version": STATE_VERSION, "seed": self.seed, "draws": self._next_draw.number}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or not {"version", "seed", "draws"} <= state.keys():
            raise ConfigError(f"expected what engine.state_dict() returned, found {state!r:.80}.")
        if state["version"] != STATE_VERSION:
            raise ConfigError(too_new("the state", state["version"], STATE_VERSION))
        seed = whole_number("the state's seed", state["seed"], 0, 1 << 64)
        self._next_draw = DrawKey(seed, whole_number("the state's draws", state["draws"], 0))

    def rand(self, shape: Any = None, *sizes: int, out: Array | None = None) -> Array:
        """Uniform in [0, 1). Give a shape, as `rand(3, 4)` or `rand((3, 4))`, or `out`."""
        return self._draw("rand", [self._shaped(out, (shape, *sizes) if sizes else shape)])

    def randn(self, shape: Any = None, *sizes: int, out: Array | None = None) -> Array:
        """Standard normal, with the arguments of `rand`."""
        return self._draw("randn", [self._shaped(out, (shape, *sizes) if sizes else shape)])

    def bernoulli(self, p: Array | float, shape: Any = None, *, out: Array | None = None) -> Array:
        """1 with probability `p`, else 0. `p` is an array, or a number with `shape` or `out`."""
        if isinstance(p := plain(p), Real):
            if not 0 <= float(p) <= 1:
                raise ConfigError(f"p: expected a probability from 0 to 1, found {p!r}.")
            return self._draw("bernoulli", [self._shaped(out, shape), None], float(p))
        self._check.input("p", p, None if shape is None else as_shape(shape))
        return self._draw("bernoulli", [self._result_like(out, p, p=p), p], 1.0)

    def dropout(self, a: Array, rate: float, also: Array | None = None) -> Array:
        """In place, zero each element with probability `rate` and divide the rest by 1 - rate.

        `also`, such as the derivative from `relu`, gets the same mask and the same scale.
        """
        rate = number("rate", rate, 0, 1)
        self._check.output("a", a)
        if also is not None:
            self._check.output("also", also, a.shape)
            self._check.apart("also", also, a=a)
        return self._draw("dropout", [a, also], rate, 1 / (1 - rate)) if rate else a

    def _shaped(self, out: Array | None, shape: Any) -> Array:
        if out is None:
            return self._empty(() if shape is None else as_shape(shape))
        self._check.output("out", out, None if shape is None else as_shape(shape))
        return out

    def _draw(self, name: str, arrays: list[Array], *numbers: float) -> Array:
        draw = self._next_draw
        if arrays[0].size:
            self._kernels.elementwise(name, arrays, numbers, draw)
        self._next_draw = DrawKey(draw.seed, draw.number + 1)
        return arrays[0]
