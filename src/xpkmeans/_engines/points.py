"""Distances within a small set of points, such as a sample or the centres, by matrix products."""

from .._data import Data
from .._namespace import Array
from .origin import median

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
        self._data, xp = data, data.xp
        count, d = points.shape
        self._shrink = 1 - (d + 4) * 2 * float(xp.finfo(data.wide).eps)
        sample = points[:: -(-count // _ORIGIN_SAMPLE), :]
        self._origin = median(data, xp.astype(sample, data.wide))  # CuPy cannot sort bfloat16
        # |a - b|^2 = (a, |a|^2, 1) . (-2 b, 1, |b|^2)
        self._rows = self._lift(points)
        columns = self._rows.T
        self._columns = xp.concat((-2 * columns[:-2, :], columns[-1:, :], columns[-2:-1, :]))
        if weights is not None:
            self._columns *= weights

    def distances_from(self, others: Array) -> Array:
        """(others, points)."""
        return self._lift(others) @ self._columns

    def distances_among(self, indexes: Array) -> Array:
        """The same from some of the points themselves."""
        return self._data.xp.take(self._rows, indexes, axis=0) @ self._columns

    def _lift(self, points: Array) -> Array:
        xp = self._data.xp
        points = xp.astype(points, self._data.wide, copy=False) - self._origin
        norms = xp.sum(points * points, axis=1, keepdims=True) * self._shrink
        return xp.concat((points, norms, xp.ones_like(norms)), axis=1)
