"""Distances within a small set of points, such as a sample or the centres, by matrix products."""

from collections.abc import Callable
from functools import cached_property

from .._data import Data
from .._namespace import Array, is_sparse
from .origin import median
from .sparse import csr

TIE = 2.0**-36
"""Sums within this share of each other count as equal, so that devices agree however they round."""
TABLE_ELEMENTS = 1 << 20
"""The size of a table of distances: 8 MB, of which a few exist at a time."""

# Enough points for their median to lie among the bulk of them.
_ORIGIN_SAMPLE = 15


def tiny(data: Data) -> float:
    """Added to a divisor that may be 0. Sums of its reciprocal stay finite."""
    return float(data.xp.finfo(data.wide).smallest_normal) * 2.0**8


class Points:
    """Squared distances, each times its point's weight if there are weights.

    They err on the low side, by a rounding error, so a copy is never farther than 0.
    """

    def __init__(self, data: Data, points: Array, weights: Array | None = None) -> None:
        self._data, self._points, self._weights, xp = data, points, weights, data.xp
        self._shrink = _shrink(data, points.shape[1])
        self._origin = origin_of(data, points)
        # |a - b|^2 = (a, |a|^2, 1) . (-2 b, 1, |b|^2)
        self._rows = self._lift(points)
        columns = self._rows.T
        self._columns = xp.concat((-2 * columns[:-2, :], columns[-1:, :], columns[-2:-1, :]))
        if weights is not None:
            self._columns *= weights

    def distances_from(self, others: Array) -> Array:
        """(others, points). The others may be sparse; that takes a few passes over the points."""
        if is_sparse(others):
            table = SparsePoints(self._data, others).distances_to(self._points)
            return table if self._weights is None else table * self._weights
        return self._lift(others) @ self._columns

    def distances_among(self, indexes: Array) -> Array:
        """The same from some of the points themselves."""
        return self._data.xp.take(self._rows, indexes, axis=0) @ self._columns

    def _lift(self, points: Array) -> Array:
        xp = self._data.xp
        points = xp.astype(points, self._data.wide, copy=False) - self._origin
        norms = xp.sum(points * points, axis=1, keepdims=True) * self._shrink
        return xp.concat((points, norms, xp.ones_like(norms)), axis=1)


class SparsePoints:
    """The same for the rows of a CSR matrix. Only the columns that all rows store are centred."""

    def __init__(self, data: Data, rows: csr.Csr) -> None:
        self._data, xp, (count, d) = data, data.xp, rows.shape
        _, columns, values = csr.entries(rows)
        is_full = csr.sum_by(columns, xp.ones_like(values), d) == count
        self._origin = xp.zeros(d)
        if (full := values[is_full[columns]]).size:
            self._origin[is_full] = origin_of(data, full.reshape(count, -1))
            values = values - self._origin[columns]
        self._rows = csr.with_values(rows, values)
        self._shrink = _shrink(data, csr.roundings(rows))
        self._norms = csr.squared_lengths(self._rows) * self._shrink

    def distances_to(self, others: Array) -> Array:
        """(points, dense others)."""
        others = others - self._origin
        table = self._rows @ (-2 * others.T)
        table += self._norms[:, None]
        table += self._data.xp.sum(others * others, axis=1) * self._shrink
        return table

    def distances_among(self, indexes: Array) -> Array:
        """(some of the points, points)."""
        products = (self._rows[indexes] @ self._columns).toarray()
        return self._norms[indexes, None] + self._norms - 2 * products

    @cached_property
    def _columns(self) -> csr.Csr:
        return self._rows.T.tocsr()


def distances_among(
    data: Data, points: Array | csr.Sample, weights: Array | None
) -> Callable[[Array], Array]:
    """That method of `Points`, also for a sparse sample."""
    if not isinstance(points, csr.Sample):
        return Points(data, points, weights).distances_among
    distinct, places = SparsePoints(data, points.distinct), points.places
    factors = 1.0 if weights is None else weights
    return lambda indexes: distinct.distances_among(places[indexes]).take(places, 1) * factors


def origin_of(data: Data, points: Array) -> Array:
    sample = points[:: -(-points.shape[0] // _ORIGIN_SAMPLE), :]
    return median(data, data.xp.astype(sample, data.wide))  # CuPy cannot sort bfloat16


def _shrink(data: Data, n_terms: int) -> float:
    return 1 - (n_terms + 4) * 2 * float(data.xp.finfo(data.wide).eps)
