"""Distances within a small set of points, such as a sample or the centres, by matrix products."""

from .._data import Data
from .._engines.origin import median
from .._namespace import Array

TIE = 2.0**-36
"""Sums within this share of each other count as equal, so that devices agree however they round."""

TABLE_ELEMENTS = 1 << 21
"""The size of a table of distances: 16 MB, of which a few exist at a time."""

_ORIGIN_SAMPLE = 15


def tiny(data: Data) -> float:
    """Added to a divisor that may be 0. Sums of its reciprocal stay finite."""
    return float(data.xp.finfo(data.wide).smallest_normal) * 2.0**8


class Points:
    """Distances err on the low side, by a rounding error, so a copy is never farther than 0."""

    def __init__(self, data: Data, points: Array) -> None:
        self._data, xp = data, data.xp
        count, d = points.shape
        self._shrink = 1 - (d + 4) * 2 * float(xp.finfo(data.wide).eps)
        sample = points[:: -(-count // _ORIGIN_SAMPLE), :]
        self._origin = xp.astype(median(data, sample), data.wide)
        self._table = self._tabulate(points)

    def distances_from(self, others: Array) -> Array:
        """(others, points) squared distances. They may lie a rounding error below 0."""
        return self._distances(self._tabulate(others))

    def distances_among(self, indexes: Array) -> Array:
        """The same from some of the points themselves."""
        return self._distances(self._data.xp.take(self._table, indexes, axis=0))

    def _tabulate(self, points: Array) -> Array:
        """Rows of (point, its squared norm, 1)."""
        xp = self._data.xp
        points = xp.astype(points, self._data.wide, copy=False) - self._origin
        norms = xp.sum(points * points, axis=1, keepdims=True) * self._shrink
        return xp.concat((points, norms, xp.ones_like(norms)), axis=1)

    def _distances(self, table: Array) -> Array:
        factors = self._data.xp.concat((-2 * table[:, :-2], table[:, -1:], table[:, -2:-1]), axis=1)
        return factors @ self._table.T
