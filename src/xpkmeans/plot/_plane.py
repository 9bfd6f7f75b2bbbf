"""A sample of the rows, and the plane in which to draw them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._api.options import metric as check_metric
from .._input.preprocessing import Preprocessing
from .._input.source import as_source, pick, pick_rows
from .._ops.data import Metric
from .._ops.namespace import Array, is_sparse, to_host

# More dots than this only cover each other, and slow the drawing down.
_MOST_DOTS = 20_000
_MOST_VALUES = 1 << 23
_POWER_ITERATIONS = 8


class Plane:
    """One column lies along a line, two stay as they are, and more go on their principal axes."""

    def __init__(self, X: Any, metric: str) -> None:
        X = as_source(X)
        self.n, d = X.shape
        rng = np.random.default_rng(0)
        width = X.rows.nnz // self.n + 1 if X.is_sparse else d
        count = min(self.n, _MOST_DOTS, max(_MOST_VALUES // width, 1000))
        self._rows = rng.choice(self.n, count, replace=False)
        sample = _on_host(pick_rows(X, self._rows), check_metric(metric))
        self._origin, self._axes, self.names = np.zeros(d), np.eye(d, 2), ("column 0", "column 1")
        if d == 1:
            self.names = ("column 0", "")
        elif d > 2:
            self._origin = np.full(count, 1 / count) @ sample
            self._axes = _principal_axes(sample, self._origin, rng)
            self.names = ("principal axis 1", "principal axis 2")
        self.dots = _products(sample, self._origin, self._axes)

    def sample(self, per_row: Array) -> NDArray[Any]:
        """The drawn rows' entries. Only they leave the device."""
        sample: NDArray[Any] = to_host(pick(per_row, self._rows))
        return sample

    def project(self, points: Array) -> NDArray[np.float64]:
        return _products(to_host(points), self._origin, self._axes)


def _on_host(rows: Array, metric: Metric) -> Any:
    """The rows in float64, as the fit sees them. Sparse rows stay sparse."""
    data = Preprocessing(to_host, metric=metric).apply(rows)
    rows = data.X.astype(np.float64)
    if data.zero_rows is None:
        return rows
    is_kept = ~data.zero_rows[:, None]  # rows that have no direction are drawn at the origin
    return rows.multiply(is_kept).tocsr() if is_sparse(rows) else rows * is_kept


def _products(rows: Any, origin: NDArray[Any], axes: NDArray[Any]) -> NDArray[np.float64]:
    """(rows - origin) @ axes."""
    products: NDArray[np.float64] = (
        rows @ axes - origin @ axes if is_sparse(rows) else (rows - origin) @ axes
    )
    return products


def _principal_axes(rows: Any, mean: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """By block power iteration: a whole SVD of wide rows takes seconds."""
    if not is_sparse(rows):
        rows, mean = rows - mean, np.zeros_like(mean)
    scale = abs(rows).max() or 1
    rows, mean = rows / scale, mean / scale
    basis: NDArray[Any] = rng.normal(size=(rows.shape[1], 8))
    for _ in range(_POWER_ITERATIONS):
        # The columns of the product sum to 0, so the first factor need not be centred.
        basis = np.linalg.qr(rows.T @ (rows @ basis - mean @ basis))[0]
    flat = rows @ basis - mean @ basis
    axes: NDArray[Any] = basis @ np.linalg.eigh(flat.T @ flat)[1][:, :-3:-1]
    return axes
