"""Distances within a small set of points, such as a sample or the centres, by matrix products."""

from collections.abc import Callable
from functools import cached_property

from . import csr
from .data import Data
from .namespace import Array, squared_lengths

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
        self._data, self._origin, xp = data, origin_of(data, points), data.xp
        self._gaps, self._norms = self._centred(points)
        # |a - b|^2 = (-2 a, |a|^2, 1) . (b, 1, |b|^2)
        lifted = xp.concat((self._gaps, xp.ones_like(self._norms), self._norms), axis=1)
        if weights is not None:
            lifted *= weights[:, None]
        self._columns = lifted.T

    def distances_from(self, others: Array) -> Array:
        """(others, points)."""
        return self._table(*self._centred(others))

    def distances_among(self, indexes: Array) -> Array:
        """The same from some of the points themselves."""
        take = self._data.xp.take
        return self._table(take(self._gaps, indexes, axis=0), take(self._norms, indexes, axis=0))

    def _centred(self, points: Array) -> tuple[Array, Array]:
        gaps = self._data.xp.astype(points, self._data.wide)
        gaps -= self._origin
        return gaps, squared_lengths(gaps)[:, None] * _shrink(self._data, gaps.shape[1])

    def _table(self, gaps: Array, norms: Array) -> Array:
        xp = self._data.xp
        return xp.concat((-2 * gaps, norms, xp.ones_like(norms)), axis=1) @ self._columns


class SparsePoints:
    """The same for the rows of a CSR matrix. Only the columns that all rows store are centred."""

    def __init__(self, data: Data, rows: csr.Csr) -> None:
        xp, (count, d) = data.xp, rows.shape
        _, columns, values = csr.entries(rows)
        is_full = csr.sum_by(columns, xp.ones_like(values), d) == count
        if (full := values[is_full[columns]]).size:
            origin = xp.zeros(d)
            origin[is_full] = origin_of(data, full.reshape(count, -1))
            values = values - origin[columns]
        self._rows = csr.with_values(rows, values)
        self._norms = csr.squared_lengths(self._rows) * _shrink(data, csr.roundings(rows))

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


SAMPLE_ROWS = 63


def sample_rows(data: Data, count: int = SAMPLE_ROWS) -> Array:
    """A few rows from all over X, in the dtype `data.wide`."""
    stride = -(-data.X.shape[0] // count)
    return data.xp.astype(data.X[::stride, :], data.wide)


def median(data: Data, values: Array) -> Array:
    """The middle value along the first axis.

    A filter's error grows with the rows' distance from its origin, so the origin belongs amid
    the rows. One extreme row would drag a mean away from all the others, but not a median.
    """
    return data.xp.sort(values, axis=0, stable=False)[values.shape[0] // 2, ...]
