"""The engine's products, and its operations on columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.device import Array
from streamer.engine.arrays import ArrayOperations
from streamer.engine.checks import number, whole_number
from streamer.errors import ConfigError, DataError, counted


class MatrixOperations(ArrayOperations):
    """The matrix products, sums and column operations of an `Engine`."""

    def dot(self, a: Array, b: Array, out: Array | None = None, alpha: float = 1.0, beta: float = 0.0) -> Array:
        """out = alpha * a @ b + beta * out. With beta = 0, `out` is not read."""
        return self._product("a @ b", a, b, out, alpha, beta)

    def dot_tn(self, a: Array, b: Array, out: Array | None = None, alpha: float = 1.0, beta: float = 0.0) -> Array:
        """out = alpha * a.T @ b + beta * out."""
        return self._product("a.T @ b", a, b, out, alpha, beta)

    def dot_nt(self, a: Array, b: Array, out: Array | None = None, alpha: float = 1.0, beta: float = 0.0) -> Array:
        """out = alpha * a @ b.T + beta * out."""
        return self._product("a @ b.T", a, b, out, alpha, beta)

    def _product(self, formula: str, a: Array, b: Array, out: Array | None, alpha: float, beta: float) -> Array:
        self._check.matrix("a", a)
        self._check.matrix("b", b)
        alpha, beta = number("alpha", alpha), number("beta", beta)
        left, right = a.T if formula.startswith("a.T") else a, b.T if formula.endswith("b.T") else b
        if left.shape[1] != right.shape[0]:
            raise DataError(f"can't form {formula} from a of shape {a.shape} and b of shape {b.shape}.")
        if beta and out is None:
            raise ConfigError("beta scales what `out` holds, so it needs `out`.")
        out = self._result(out, (left.shape[0], right.shape[1]), a=a, b=b)
        if a.size and b.size:
            self._kernels.gemm(left, right, out, alpha, beta)
        else:
            with self.activate():
                out[...] = beta * out if beta else 0
        return out

    def columnwise_dot(self, a: Array, b: Array, out: Array | None = None) -> Array:
        """(a * b).sum(axis=0): one value a column."""
        self._check.matrix("a", a)
        self._check.input("b", b, a.shape)
        return self._row_sums("products", a.T, b.T, self._result(out, a.shape[1:], a=a, b=b))

    def logistic_log_prob(self, p: Array, targets: Array, out: Array | None = None) -> Array:
        """The sum of t * log(p) + (1 - t) * log(1 - p) over each row. It stays finite where p is 0 or 1."""
        self._check.matrix("p", p)
        self._check.input("targets", targets, p.shape)
        return self._row_sums("log_probs", p, targets, self._result(out, p.shape[:1], p=p, targets=targets))

    def _row_sums(self, name: str, a: Array, b: Array, out: Array) -> Array:
        if a.size:
            self._kernels.row_sums(name, a, b, out)
        else:
            with self.activate():
                out[...] = 0
        return out

    def clip_norm(self, w: Array, max_norm: float, axis: int = 0) -> Array:
        """In place, scale down each column (axis=0) or row (axis=1) whose Euclidean norm is above `max_norm`."""
        self._check.output("w", w)
        if w.ndim not in (1, 2):
            raise DataError(f"w: expected a matrix or a vector, found shape {w.shape}.")
        axis, max_norm = whole_number("axis", axis, -w.ndim, w.ndim), number("max_norm", max_norm, 0)
        if w.size:
            self._kernels.clip_rows(w[None] if w.ndim == 1 else w if axis % 2 else w.T, max_norm)
        return w

    def get_columns(self, a: Array, indices: Any, out: Array | None = None) -> Array:
        """a[:, indices]. The indices are checked on the host, so this waits for the device."""
        self._check.matrix("a", a)
        columns = self._columns(indices, a.shape[1])
        shape = (a.shape[0], len(columns))
        if out is None and a.strides[0] < a.strides[1]:
            out = self._empty(shape, order="F")
        out = self._result(out, shape, a=a)
        if out.size:
            self._kernels.copy_columns(a, out, np.column_stack([columns, np.arange(len(columns))]))
        return out

    def set_columns(self, a: Array, indices: Any, values: Array) -> Array:
        """In place, a[:, indices] = values. Of an index that is repeated, the last counts."""
        self._check.matrix("a", a)
        self._check.output("a", a)
        columns = self._columns(indices, a.shape[1])
        self._check.input("values", values, (a.shape[0], len(columns)))
        self._check.apart("a", a, values=values)
        if values.size:
            # np.unique's stable sort can take as long as a GPU takes to move gigabytes.
            order = np.argsort(columns)
            last = np.maximum.reduceat(order, np.flatnonzero(np.diff(columns[order], prepend=-1)))
            self._kernels.copy_columns(values, a, np.column_stack([last, columns[last]]))
        return a

    def _columns(self, indices: Any, width: int) -> NDArray[np.int64]:
        columns = self.to_numpy(indices)
        if columns.ndim != 1 or (columns.size and columns.dtype.kind not in "iu"):
            raise DataError(f"indices: expected a vector of integers, found {columns.dtype} of shape {columns.shape}.")
        if (outside := columns[(columns < 0) | (columns >= width)]).size:
            raise DataError(f"indices: {outside[0]} is out of range for {counted(width, 'column')}, numbered from 0.")
        return columns.astype(np.int64, copy=False)
