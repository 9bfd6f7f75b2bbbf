"""A sample of the rows, and the plane in which to draw them."""

from collections.abc import Sequence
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


class DrawnRows:
    """Some rows of X on the host, in float64 and as the fit sees them."""

    def __init__(self, X: Any, metric: str, columns: tuple[str, ...] | None = None) -> None:
        X = as_source(X)
        self.n, d = X.shape
        width = X.rows.nnz // self.n + 1 if X.is_sparse else d
        count = min(self.n, _MOST_DOTS, max(_MOST_VALUES // width, 1000))
        self._indexes = np.random.default_rng(0).choice(self.n, count, replace=False)
        self.rows = _on_host(pick_rows(X, self._indexes), check_metric(metric))
        self.columns = X.columns or columns

    def of(self, per_row: Array) -> NDArray[Any]:
        """The sampled rows' entries. Only they leave the device."""
        entries: NDArray[Any] = to_host(pick(per_row, self._indexes))
        return entries


class Plane:
    """Two columns, or else principal axes: those of the centres, which keep them farthest apart."""

    def __init__(
        self, sample: DrawnRows, columns: Sequence[int | str] | None, centers: NDArray[Any] | None
    ) -> None:
        rows, (count, d) = sample.rows, sample.rows.shape
        self.is_projected = columns is None and d > 2
        if self.is_projected:
            self._origin = np.full(count, 1 / count) @ rows
            self._axes = _separating_axes(rows, self._origin, centers)
            self.names = "principal axis 1", "principal axis 2"
        else:
            picked = list(range(d)) if columns is None else _indexes(columns, sample.columns, d)
            self._origin, self._axes = np.zeros(d), np.zeros((d, 2))
            self._axes[picked, range(len(picked))] = 1
            names = [sample.columns[j] if sample.columns else f"column {j}" for j in picked]
            self.names = names[0], "".join(names[1:])
        self.dots = _products(rows, self._origin, self._axes)

    def project(self, points: Array) -> NDArray[np.float64]:
        return _products(to_host(points), self._origin, self._axes)


def _indexes(columns: Sequence[int | str], names: tuple[str, ...] | None, d: int) -> list[int]:
    known: dict[Any, int] = {j: j % d for j in range(-d, d)} | {
        name: j for j, name in enumerate(names or ())
    }
    if isinstance(columns, str) or len(columns) != 2 or not all(each in known for each in columns):
        named = f", or two of the names {', '.join(map(repr, names[:10]))}" if names else ""
        raise ValueError(f"columns is {columns!r}; pass two indexes below {d}{named}")
    return [known[each] for each in columns]


def _separating_axes(rows: Any, mean: NDArray[Any], centers: NDArray[Any] | None) -> NDArray[Any]:
    """The rows' own axes make up for those that too few centres cannot give."""
    rng, axes = np.random.default_rng(0), np.empty((len(mean), 0))
    if centers is not None and len(centers) > 1:
        centers = centers.astype(float)
        axes = _principal_axes(centers, centers.mean(axis=0), rng)[:, : len(centers) - 1]
    if axes.shape[1] < 2:
        own = _principal_axes(rows, mean, rng)
        own = own[:, np.argsort(abs(axes.T @ own).sum(axis=0) > 0.7, kind="stable")]
        axes = np.linalg.qr(np.c_[axes, own])[0][:, :2]
    return axes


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
