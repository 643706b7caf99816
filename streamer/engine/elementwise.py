"""The engine's activations and updates, on arrays of any shape."""

import math

from streamer.device import Array
from streamer.engine.arrays import ArrayOperations
from streamer.engine.checks import number, whole_number
from streamer.errors import ConfigError


class ElementwiseOperations(ArrayOperations):
    """The activations, their derivatives and the weight updates of an `Engine`."""

    def add_scaled(self, a: Array, b: Array, alpha: float = 1.0) -> Array:
        """In place, a += alpha * b."""
        self._check.output("a", a)
        self._check.input("b", b, a.shape)
        self._check.apart_or_same("a", a, b=b)
        return self._apply("add_scaled", [a, b], number("alpha", alpha))

    def logistic(self, a: Array, out: Array | None = None) -> Array:
        """1 / (1 + exp(-a))."""
        self._check.input("a", a)
        return self._apply("logistic", [self._result_like(out, a, a=a), a])

    def logistic_deriv(self, a: Array, out: Array | None = None, *, times: Array | None = None) -> Array:
        """a * (1 - a), for the activation a. `times` multiplies it by the gradient from the layer above."""
        return self._derivative("logistic_deriv", a, out, times)

    def tanh_deriv(self, a: Array, out: Array | None = None, *, times: Array | None = None) -> Array:
        """1 - a * a, for the activation a. `times` multiplies it by the gradient from the layer above."""
        return self._derivative("tanh_deriv", a, out, times)

    def relu(self, a: Array, out: Array | None = None, dout: Array | None = None) -> Array:
        """max(a, 0). `dout` is filled with its derivative: 1 where a > 0, else 0."""
        self._check.input("a", a)
        out = self._result_like(out, a, a=a)
        if dout is not None:
            self._check.output("dout", dout, a.shape)
            self._check.apart("dout", dout, out=out)
            self._check.apart_or_same("dout", dout, a=a)
        return self._apply("relu", [out, a, dout])

    def adam_step(
        self,
        w: Array,
        gradient: Array,
        mean: Array,
        square: Array,
        step: int,
        rate: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
    ) -> Array:
        """In place, update number `step`, from 1, of Adam (Kingma and Ba, 2015).

        `mean` and `square` are its running averages, which start as zeros.
        """
        self._check.output("w", w)
        self._check.input("gradient", gradient, w.shape)
        self._check.output("mean", mean, w.shape)
        self._check.output("square", square, w.shape)
        self._check.apart("w", w, gradient=gradient, mean=mean, square=square)
        self._check.apart("mean", mean, gradient=gradient, square=square)
        self._check.apart("square", square, gradient=gradient)
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise ConfigError(f"betas: expected two numbers, found {betas!r}.")
        first, second = (number("betas", beta, 0, 1) for beta in betas)
        step = whole_number("step", step, 1)
        # Both corrections for starting at zero are folded into the rate and epsilon.
        correction = math.sqrt(1 - second**step)
        rate = number("rate", rate, 0) * correction / (1 - first**step)
        epsilon = number("epsilon", epsilon, 0) * correction
        return self._apply("adam", [w, gradient, mean, square], rate, 1 - first, 1 - second, epsilon)

    def _derivative(self, name: str, a: Array, out: Array | None, times: Array | None) -> Array:
        self._check.input("a", a)
        if times is not None:
            self._check.input("times", times, a.shape)
        return self._apply(name, [self._result_like(out, a, a=a, times=times), a, times])

    def _apply(self, name: str, arrays: list[Array], *numbers: float) -> Array:
        if arrays[0].size:
            self._kernels.elementwise(name, arrays, numbers)
        return arrays[0]
