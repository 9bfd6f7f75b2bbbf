"""Estimates, from a sample of a cluster, of how to split it and what that would save."""

from typing import NamedTuple

from ..._ops import csr
from ..._ops.csr import row_values, stays_sparse, take_sparse
from ..._ops.data import Data, PerRow
from ..._ops.grouping import sort_labels, with_entries
from ..._ops.namespace import Array, chunks, running_totals, squared_lengths
from ..._ops.pairwise import TABLE_ELEMENTS, tiny

# Enough rows to see two groups in a cluster, or fewer where rows are very long or clusters small.
_MOST_ROWS = 96
_LEAST_ROWS = 8
# Two distinct groups part at once.
_ITERATIONS = 2
# Any split of a sample saves about this many rows' costs, which the whole cluster would not.
_CHANCE_ROWS = 1.5
# Irrational, so that no sample lies just between two rows, where rounding would choose.
_PHASE = 3**-0.5


class Splits(NamedTuple):
    shares: Array
    """(clusters,): the share of its error that splitting each cluster would save."""
    nears: Array
    """(clusters, d): the means of one half."""
    fars: Array
    """(clusters, d): the means of the half with the farthest row."""


class Gaps:
    """Samples of equal size, each measured from its own mean. Results have a middle axis of 1."""

    middle: Array
    """(samples, 1, d): the means."""
    costs: Array
    """(samples, 1, size): the squared lengths of the gaps from them."""

    def __init__(self, data: Data, samples: Array) -> None:
        xp = data.xp
        rows = xp.astype(data.take(xp.reshape(samples, (-1,))), data.wide, copy=False)
        rows = xp.reshape(rows, (*samples.shape, -1))
        # As a product with ones, since NumPy is slow to sum along a middle axis.
        self.middle = xp.ones_like(rows[:1, None, :, 0]) @ rows / samples.shape[1]
        rows -= self.middle
        self._gaps, self._columns = rows, xp.matrix_transpose(rows)
        self.costs = squared_lengths(rows)[:, None, :]

    def along(self, directions: Array) -> Array:
        """Each gap's product with its sample's direction."""
        return directions @ self._columns

    def total(self, shares: Array) -> Array:
        """Each sample's sum of share * gap."""
        return shares @ self._gaps


class SparseGaps(Gaps):
    """`Gaps` of sparse rows: each is a sparse row less a dense remainder of the mean.

    The columns that a whole sample stores are centred in the rows, so that no offset cancels.
    """

    def __init__(self, data: Data, samples: Array) -> None:
        xp, (count, size), d = data.xp, samples.shape, data.X.shape[1]
        distinct, self._places = take_sparse(data, samples.reshape(-1))
        self._rows, columns, values = csr.entries(distinct)
        self._xp, self._n_distinct = xp, distinct.shape[0]
        homes = xp.empty(self._n_distinct, dtype=xp.int64)
        homes[self._places] = xp.arange(count * size) // size
        self._cells = homes[self._rows] * d + columns

        repeats = csr.sum_by(self._places, xp.ones(count * size), self._n_distinct)[self._rows]
        middle = csr.sum_by(self._cells, repeats * values, count * d) / size
        rest = middle * (csr.sum_by(self._cells, repeats, count * d) < size)
        self._values = values - (middle - rest)[self._cells]
        self.middle, self._rest = middle.reshape(count, 1, d), rest.reshape(count, 1, d)
        squares = self._by_row(self._values * (self._values - 2 * rest[self._cells]))
        self.costs = squares + xp.sum(self._rest**2, axis=2, keepdims=True)

    def along(self, directions: Array) -> Array:
        stored = self._by_row(self._values * directions.reshape(-1)[self._cells])
        return stored - self._xp.sum(directions * self._rest, axis=2, keepdims=True)

    def total(self, shares: Array) -> Array:
        by_row = csr.sum_by(self._places, shares.reshape(-1), self._n_distinct)
        stored = csr.sum_by(self._cells, self._values * by_row[self._rows], self._rest.size)
        rest = self._xp.sum(shares, axis=2, keepdims=True) * self._rest
        return stored.reshape(rest.shape) - rest

    def _by_row(self, terms: Array) -> Array:
        sums = csr.sum_by(self._rows, terms, self._n_distinct)
        return sums[self._places].reshape(self._rest.shape[0], 1, -1)


def estimate_splits(data: Data, labels: PerRow, k: int, clusters: Array) -> Splits:
    """None of the `clusters` may be empty."""
    (n, d), measure = data.X.shape, SparseGaps if stays_sparse(data) else Gaps
    table_rows = TABLE_ELEMENTS // row_values(n, d, data.n_stored)
    size = min(max(min(table_rows, 2 * n // k), _LEAST_ROWS), _MOST_ROWS)
    samples = sample_clusters(data, labels, k, clusters, size)
    parts = chunks(clusters.shape[0], min(table_rows // size, TABLE_ELEMENTS // d))
    splits = [_two_means(data, measure(data, samples[part, :])) for part in parts]
    return Splits(*map(data.xp.concat, zip(*splits, strict=True)))


def _two_means(data: Data, gaps: Gaps) -> Splits:
    """Two-means on each sample, from the plane through its mean and across its farthest row."""
    xp, middle, costs, size = data.xp, gaps.middle, gaps.costs, gaps.costs.shape[2]
    is_farthest = data.arange(size) == xp.argmax(costs, axis=2, keepdims=True)
    far = gaps.total(xp.astype(is_farthest, data.wide))
    near = -far
    for _ in range(_ITERATIONS):
        normal = far - near
        plane = xp.sum(normal * (far + near), axis=2, keepdims=True) / 2
        is_far = xp.astype(gaps.along(normal) > plane, data.wide)
        n_far = xp.sum(is_far, axis=2, keepdims=True)
        total = gaps.total(is_far)  # and its negative for the other half, since the gaps sum to 0
        far = total / xp.where(n_far > 0, n_far, 1.0)
        near = total / xp.where(n_far < size, n_far - size, -1.0)
    saved = xp.sum(total * (far - near), axis=(1, 2))
    shares = saved / (xp.sum(costs, axis=(1, 2)) + tiny(data)) - _CHANCE_ROWS / size
    return Splits(shares, (middle + near)[:, 0, :], (middle + far)[:, 0, :])


class _Members(NamedTuple):
    """A shard's rows in those clusters, cluster by cluster."""

    rows: Array
    starts: Array
    ends: Array
    totals: Array | None
    """The weight before each of the rows, and after the last."""


def sample_clusters(data: Data, labels: PerRow, k: int, clusters: Array, size: int) -> Array:
    """(clusters, size): rows evenly spaced through each cluster's weight."""
    xp = data.xp
    members = data.map(_list_members, labels, k, clusters)
    (masses,) = data.gather(_masses, members)
    edges = running_totals(masses, include_initial=True)
    shares = (xp.astype(data.arange(size), data.wide) + _PHASE) / size
    return data.add(_rows_at, members, edges, edges[-1, :, None] * shares)


def _list_members(part: Data, labels: Array, k: int, clusters: Array) -> _Members:
    xp = part.xp
    is_asked = with_entries(xp.zeros(k, dtype=xp.bool, device=part.device), clusters, clusters >= 0)
    (rows,) = xp.nonzero(xp.take(is_asked, labels))
    keys = xp.take(labels, rows)
    order = sort_labels(part, keys, k)
    rows, keys = xp.take(rows, order), xp.take(keys, order)
    wanted = xp.astype(clusters, keys.dtype)
    starts, ends = xp.searchsorted(keys, wanted), xp.searchsorted(keys, wanted, side="right")
    if part.weights is None:
        return _Members(rows, starts, ends, None)
    totals = running_totals(xp.take(part.weights, rows), include_initial=True)
    return _Members(rows, starts, ends, totals)


def _masses(part: Data, members: _Members) -> tuple[Array]:
    xp, (_, starts, ends, totals) = part.xp, members
    if totals is None:
        return (xp.astype(ends - starts, part.wide)[None, :],)
    return ((xp.take(totals, ends) - xp.take(totals, starts))[None, :],)


def _rows_at(part: Data, members: _Members, edges: Array, targets: Array) -> Array:
    """The rows at those of the target masses that fall in this shard, and 0 for the others."""
    xp, (rows, starts, ends, totals) = part.xp, members
    if not rows.shape[0]:
        return xp.zeros_like(targets, dtype=rows.dtype)
    low, high = edges[part.shard, :, None], edges[part.shard + 1, :, None]
    if totals is None:
        places = starts[:, None] + xp.astype(targets - low, starts.dtype)
    else:
        wanted = xp.reshape(xp.take(totals, starts)[:, None] + (targets - low), (-1,))
        places = xp.reshape(xp.searchsorted(totals, wanted, side="right") - 1, targets.shape)
    is_here = (low <= targets) & (targets < high)
    places = xp.reshape(xp.where(is_here, xp.minimum(places, ends[:, None] - 1), 0), (-1,))
    return xp.where(is_here, xp.reshape(xp.take(rows, places), targets.shape) + part.first_row, 0)
