"""Tables of distances by matrix products, measured from an origin amid the points."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import array_api_compat as compat
import numpy as np

from . import csr
from .data import Data
from .namespace import Array, chunks, squared_lengths, to_host
from .scatter import affordable

TIE = 2.0**-36
"""Sums within this share of each other count as equal, so that devices agree however they round."""
TABLE_ELEMENTS = 1 << 20
"""The size of a table of distances: 8 MB, of which a few exist at a time."""
SAMPLE_ROWS = 63
"""How many rows stand for X where an engine chooses its origin."""

# Enough points for their median to lie among the bulk of them.
_ORIGIN_SAMPLE = 15
# Values in a block's temporaries: cache-sized on the host, enough to fill a GPU elsewhere.
_HOST_BLOCK = 1 << 18
_DEVICE_BLOCK = 1 << 22
_LEAST_BLOCK = 1 << 14
_BLOCK_VALUE_BYTES = 64
# Shorter blocks would spend more on reading the centres than on multiplying.
_LEAST_ROWS = 256
# Squares from products keep this share of their bits, or are taken again by differences.
_KEPT_BITS = 0.6


def tiny(data: Data) -> float:
    """Added to a divisor that may be 0. Sums of its reciprocal stay finite."""
    return float(data.xp.finfo(data.wide).smallest_normal) * 2.0**8


class Points:
    """Squared distances, each times its point's weight if there are weights.

    They err on the low side, by a rounding error, so a copy is never farther than 0.
    """

    def __init__(self, data: Data, points: Array, weights: Array | None = None) -> None:
        self._data, self._origin, xp = data, origin_of(data, points), data.xp
        # |a - b|^2 = (a, |a|^2, 1) . (-2 b, 1, |b|^2)
        self._lifted = lifted = self._lift(points)
        columns = xp.concat((-2 * lifted[:, :-2], lifted[:, -1:], lifted[:, -2:-1]), axis=1)
        if weights is not None:
            columns *= weights[:, None]
        self._columns = columns.T

    def distances_from(self, others: Array) -> Array:
        """(others, points): the distances from other points."""
        return self._lift(others) @ self._columns

    def distances_among(self, indexes: Array) -> Array:
        """(indexes, points): the distances from some of the points themselves."""
        return self._data.xp.take(self._lifted, indexes, axis=0) @ self._columns

    def _lift(self, points: Array) -> Array:
        data, xp = self._data, self._data.xp
        gaps = xp.astype(points, data.wide)
        gaps -= self._origin
        norms = squared_lengths(gaps)[:, None] * _shrink(data, gaps.shape[1])
        return xp.concat((gaps, norms, xp.ones_like(norms)), axis=1)


class SparsePoints:
    """Like `Points`, for rows in CSR form. Only the columns that all rows store are centred."""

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
    """`Points.distances_among` for dense points or a sparse sample."""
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


def table_error(data: Data) -> float:
    """The most by which a square in `distance_table` is off, as a share of itself."""
    return min(16 * (int(data.X.shape[1]) + 8) * data.epsilons[0] ** _KEPT_BITS, 1.0)


def distance_table(data: Data, centers: Array, map_blocks: Callable[..., Any] = map) -> Array:
    """(n, k): the metric's distance from every row to every centre, in the dtype of centres.

    `map_blocks` may spread the blocks of rows over threads.
    """
    xp, (n, d), k = data.xp, data.X.shape, centers.shape[0]
    if compat.is_jax_array(centers):  # its arrays cannot be filled in
        host = replace(data, X=to_host(data.X), xp=np, device="cpu")
        return data.put(distance_table(host, to_host(centers)))
    width = k + d * data.is_plain
    most = max((_HOST_BLOCK if xp is np else _DEVICE_BLOCK), _LEAST_ROWS * width)
    squares, table = _Squares(data, centers), xp.empty((n, k), dtype=data.dtype, device=data.device)

    @np.errstate(all="ignore")
    def fill(part: slice) -> None:
        block = data.metric.distances(xp, squares.of(part))
        table[part, :] = block if xp is np else xp.astype(block, data.dtype)

    size = affordable(most, _BLOCK_VALUE_BYTES, data.spare_bytes) // width
    list(map_blocks(fill, chunks(n, size)))
    return table


class _Squares:
    """Squared distances to the centres. Unlike `Points`, it takes short ones by differences."""

    def __init__(self, data: Data, centers: Array) -> None:
        self._data, self._centers, xp = data, centers, data.xp
        if data.is_plain:  # sparse rows must stay as they are
            self._origin = origin_of(data, centers)
            centers = centers - self._origin
        self._norms = squared_lengths(centers)
        # Reshaping lays them out by column, as a sparse product wants them.
        self._factors = xp.reshape(xp.reshape(-2 * centers.T, (-1,)), centers.T.shape)
        self._lifted = None
        if data.is_plain and centers.shape[1] < centers.shape[0]:  # then the product adds the norms
            norms = self._norms[None, :]
            self._lifted = xp.concat((self._factors, norms, xp.ones_like(norms)))
        self._least_share = float(xp.finfo(data.wide).eps) ** (1 - _KEPT_BITS)

    def of(self, part: slice) -> Array:
        data, xp = self._data, self._data.xp
        if data.is_plain:
            rows = xp.astype(data.X[part, :], data.wide, copy=False) - self._origin
            norms = squared_lengths(rows)[:, None]
        else:
            rows = data.X[part, :].astype(data.wide)
            norms = rows.power(2) @ xp.ones((rows.shape[1], 1))
        if self._lifted is None:
            squares = rows @ self._factors
            squares += self._norms
            squares += norms
        else:
            squares = xp.concat((rows, xp.ones_like(norms), norms), axis=1) @ self._lifted
        # Only a centre about as far out as the row can be near it, so the row's norm is the scale.
        limits = self._least_share * norms
        if xp.min(squares) <= xp.max(limits):
            self._retake(squares, squares <= limits, part.start)
        return squares

    def _retake(self, squares: Array, is_near: Array, first_row: int) -> None:
        data, xp, (k, d) = self._data, self._data.xp, self._centers.shape
        (pairs,) = xp.nonzero(xp.reshape(is_near, (-1,)))
        exact = []
        for some in chunks(pairs.shape[0], _LEAST_BLOCK // d):
            rows = xp.astype(data.take(first_row + pairs[some] // k), data.wide, copy=False)
            gaps = rows - xp.take(self._centers, pairs[some] % k, axis=0)
            exact.append(squared_lengths(gaps))
        if exact:
            squares[is_near] = xp.concat(exact)
