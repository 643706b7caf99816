"""The Gaussian filter on the permutohedral lattice (Adams, Baek and Davis, 2010), and its gradients."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.device import Array
from streamer.engine.arrays import ArrayOperations
from streamer.engine.checks import Shape, describe, flag
from streamer.errors import ConfigError, DataError, counted

# Each axis's blur halves a lone point's weight, which has to stay within float32.
MAX_FEATURES = 64
# Lattice coordinates, and the numbers of the points' corners, are held in 32 bits.
MAX_COORDINATE = 1 << 30
MAX_CORNERS = 1 << 30


class Lattice:
    """The filter for one set of features, to apply to any number of values.

    It approximates out[i] = sum over j of exp(-|(ref[i] - ref[j]) / std|² / 2) * values[j]. `ref` is (N, d) or (N,),
    or (d, H, W) for a picture, and `std` one number or one a feature. Later changes to `ref` have no effect.
    """

    def __init__(self, engine: ArrayOperations, ref: Array, std: Any) -> None:
        if not isinstance(engine, ArrayOperations):
            raise ConfigError(f"expected an Engine, found {describe(engine)}.")
        engine.backend.check.input("ref", ref)
        if ref.ndim not in (1, 2, 3):
            raise DataError(f"ref: expected shape (N, d) or (d, H, W), found {ref.shape}.")
        self.engine, self._ref_shape = engine, ref.shape
        self._is_picture = ref.ndim == 3
        self._grid: Shape = ref.shape[1:] if self._is_picture else ref.shape[:1]
        with engine.activate():
            rows = self._rows(ref)
            count, features = rows.shape
            if not 1 <= features <= MAX_FEATURES:
                raise DataError(f"ref: expected from 1 to {MAX_FEATURES} features, found {features} in {ref.shape}.")
            if count * (features + 1) > MAX_CORNERS:
                raise DataError(f"ref: {count:,} points are too many; the most is {MAX_CORNERS // (features + 1):,}.")
            self._std = _checked_std(engine.to_numpy(std), features)
            self._points = engine.backend.memory.empty(rows.shape, np.float64, "C")
            with np.errstate(over="ignore"):
                engine.xp.divide(rows, engine.asarray(self._std, np.float64), self._points)
            if count:
                self._check_range()
                self._tables = engine.backend.kernels.lattice(self._points)
        # Makes the lattice's kernel integrate to what the Gaussian does.
        self._gain = math.sqrt(features + 1) * (4 * math.pi / 3) ** (features / 2)

    def filter(self, values: Array, normalize: bool = True, out: Array | None = None) -> Array:
        """The filtered (N, c), (N,) or (c, H, W) values. `normalize` divides by the sum of each point's weights."""
        self._check_call("values", values, normalize, out)
        with self.engine.activate():
            return self._shaped(self._apply(self._rows(values), self._scales(normalize)), values.shape, out)

    def values_gradient(self, gradient: Array, normalize: bool = True, out: Array | None = None) -> Array:
        """A loss's gradient for the values, from its `gradient` for the filter's output. It is exact."""
        self._check_call("gradient", gradient, normalize, out)
        with self.engine.activate():
            rows = self._rows(gradient)
            if normalize:
                rows = rows * (self._scales(True) / self._gain).astype(rows.dtype)[:, None]
            return self._shaped(self._apply(rows, self._scales(False), transposed=True), gradient.shape, out)

    def features_gradient(self, values: Array, gradient: Array, normalize: bool = True) -> tuple[Array, Array]:
        """A loss's gradients for `ref` and for `std`, from its `gradient` for the filter's output.

        They approximate those of the exact Gaussian filter, not the lattice's own finite differences.
        """
        self._check_call("values", values, normalize)
        self.engine.backend.check.input("gradient", gradient, values.shape)
        xp, points = self.engine.xp, self._points
        with self.engine.activate():
            # In float64, since the terms below cancel to one part in the features' range.
            v, g = (self._rows(array).astype(np.float64) for array in (values, gradient))
            if normalize:  # the quotient rule, with the sum of the weights as one more channel
                inverse = self._scales(True)
                through_sum = -(g * self._apply(v, inverse)).sum(axis=1, keepdims=True)
                v = xp.concatenate([v, xp.ones_like(through_sum)], axis=1)
                g = xp.concatenate([g, through_sum], axis=1) * (inverse / self._gain)[:, None]
            gain = self._scales(False)

            def paired(weights: Array) -> Array:
                both = g * self._apply(weights * v, gain) + v * self._apply(weights * g, gain, transposed=True)
                return both.sum(axis=1)

            plain, for_points, for_std = paired(1.0), xp.empty_like(points), xp.empty(points.shape[1])
            for k in range(points.shape[1]):
                feature = points[:, k] - points[:1, k]
                for_points[:, k] = paired(feature[:, None]) - feature * plain
                for_std[k] = -(feature * for_points[:, k]).sum()
            std = self.engine.asarray(self._std, np.float64)
            for_std = for_std / std if std.ndim else for_std.sum() / std
            return self._shaped(for_points / std, self._ref_shape), xp.asarray(for_std, self.engine.dtype)

    def _check_range(self) -> None:
        # No coordinate exceeds the length of the elevated point.
        features = self._points.shape[1]
        limit = MAX_COORDINATE / ((features + 1) * math.sqrt(features))
        within = self.engine.xp.abs(self._points) <= limit
        if not within.all():
            point, feature = divmod(int(within.argmin()), features)
            found = float(self._points[point, feature])
            place = f"feature {feature} of point {point:,}"
            if not math.isfinite(found):
                raise DataError(f"ref: expected finite features, but {place} is {found}.")
            raise DataError(
                f"ref: {place} is out of range, at {found:.3g} standard deviations from 0; the most is {limit:.3g}. "
                "Centre the features, or use a larger std."
            )

    def _check_call(self, name: str, array: Array, normalize: bool, out: Array | None = None) -> None:
        flag("normalize", normalize)
        self.engine.backend.check.input(name, array)
        if self._is_picture:
            fits, expected = array.shape[1:] == self._grid, "(c, {}, {})".format(*self._grid)
        else:
            fits, expected = array.ndim <= 2 and array.shape[:1] == self._grid, f"({self._grid[0]}, c)"
        if not fits:
            raise DataError(f"{name}: expected shape {expected}, to go with ref, found {array.shape}.")
        if out is not None:
            self.engine.backend.check.output("out", out, array.shape)

    def _rows(self, array: Array) -> Array:
        if self._is_picture:
            return array.reshape(len(array), math.prod(self._grid)).T
        return array[:, None] if array.ndim == 1 else array

    def _shaped(self, rows: Array, shape: Shape, out: Array | None = None) -> Array:
        result = (rows.T if self._is_picture else rows).reshape(shape)
        if out is None:
            return self.engine.xp.ascontiguousarray(result, self.engine.dtype)
        out[...] = result
        return out

    def _apply(self, rows: Array, scales: Array, transposed: bool = False) -> Array:
        if not rows.size:
            return rows.copy()
        return self._tables.filter(self.engine.xp.ascontiguousarray(rows), scales, transposed)

    def _scales(self, normalize: bool) -> Array:
        return self._inverse_sums if normalize else self.engine.xp.full(len(self._points), self._gain)

    @cached_property
    def _inverse_sums(self) -> Array:
        ones = self.engine.xp.ones(len(self._points))
        return 1 / self._apply(ones[:, None], ones)[:, 0]

    def __repr__(self) -> str:
        count, features = self._points.shape
        vertices = self._tables.vertex_count if count else 0
        return f"<Lattice: {counted(count, 'point')} of {counted(features, 'feature')}, {vertices:,} vertices>"


def _checked_std(std: NDArray[Any], features: int) -> NDArray[np.float64]:
    if std.shape not in ((), (features,)):
        raise ConfigError(f"std: expected one number, or {features} for the features, found shape {std.shape}.")
    if not (np.isfinite(std) & (std > 0)).all():
        raise ConfigError(f"std: expected finite numbers above 0, found {std.tolist()}.")
    return std.astype(np.float64)
