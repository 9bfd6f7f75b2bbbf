"""The portable engine for tiny jobs in NumPy: whole tables at once, in the fewest calls."""

from functools import cached_property

import numpy as np

from ..._ops.data import Data
from ..._ops.formulas import is_imprecise, mean, scatter_change
from ..._ops.namespace import Array, squared_lengths
from ..base import ClusterStats, Engine, IterationStats, Lookahead, Update, UpdateRule

# Up to this many differences take less time than the calls that would spare them.
_FEW_DIFFERENCES = 1 << 11
# Between these sums of squares, no product overflows, and none that underflows matters.
_LEAST_SIZE, _GREATEST_SIZE = 2.0**-900, 2.0**1000


class TinyEngine(Engine):
    """It keeps a partition as a (k, n) table that is true where a row is in a cluster."""

    name = "portable"
    _table: Array

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        # With rows along the last axis, the inner loops are long however few the columns are.
        self._columns = data.X.T.astype(np.float64, order="C")
        self.reset()

    @property
    def labels(self) -> Array:
        return _labels_of(self._table)

    def max_abs(self) -> Array:
        return np.abs(self._columns).max()

    def nearest(self, centers: Array) -> Array:
        return self.assign(centers)[0]

    def costs(self, centers: Array, labels: Array) -> Array:
        gaps = centers.T.astype(np.float64).take(labels, axis=1)
        gaps -= self._columns
        gaps *= gaps
        return np.add.reduce(gaps)

    @np.errstate(all="ignore")
    def assign(self, centers: Array) -> tuple[Array, Array]:
        if (table := self._filter(centers)) is None:
            costs = self._all_costs(centers)
            return costs.argmin(axis=0).astype(np.int32), np.minimum.reduce(costs)
        labels = _labels_of(table)
        return labels, self.costs(centers, labels)

    def update_labels(self, centers: Array) -> ClusterStats:
        anchors = centers.astype(np.float64)
        if (table := self._filter(anchors)) is None:
            return self.set_labels(self._all_costs(anchors).argmin(axis=0), anchors)
        return self._stats(table, anchors)

    def iterate(self, centers: Array, rule: UpdateRule, ahead: Lookahead) -> Update:
        if self.data.metric.has_unit_length:
            return super().iterate(centers, rule, ahead)
        anchors, offsets, scatter, weights, members, moved = stats = self.update_labels(centers)
        n_empty, column = members.tolist().count(0), weights[:, None]
        means = mean(anchors, offsets, column + (column == 0) if n_empty else column)
        means = means.astype(self.data.dtype, copy=False)
        exact = means.astype(np.float64, copy=False)
        errors = np.add.reduce(scatter_change(exact - anchors, offsets, column), 1) + scatter
        lists = [each.tolist() for each in (scatter, errors, weights, np.vecdot(exact, exact))]
        totals = max(sum(lists[1]), 0.0), sum(lists[0]), sum(map(is_imprecise, *lists))
        return Update(centers, stats, means, errors, [IterationStats(*totals, n_empty, int(moved))])

    def set_labels(self, labels: Array, anchors: Array) -> ClusterStats:
        return self._stats(np.arange(len(anchors))[:, None] == labels, anchors.astype(np.float64))

    def reset(self) -> None:
        self._table = None

    def _all_costs(self, centers: Array) -> Array:
        gaps = self._columns[:, None, :] - centers.T[:, :, None]
        gaps *= gaps
        return np.add.reduce(gaps)

    def _filter(self, centers: Array) -> Array | None:
        """The table by one product, if that pays and its rounding leaves no row in doubt."""
        k, d = centers.shape
        if k * self._columns.size <= _FEW_DIFFERENCES:
            return None
        origin, lifted, greatest = self._centred
        factors = np.empty((k, d + 1))
        points = np.subtract(centers, origin, out=factors[:, :d])
        norms = np.vecdot(points, points, out=factors[:, d])
        if not _LEAST_SIZE < (size := greatest + sum(norms.tolist())) < _GREATEST_SIZE:
            return None
        scores = factors.dot(lifted)
        limits = np.maximum.reduce(scores)
        limits -= (d + 4) * 2.0**-50 * size  # the errors of two scores, and of their exact costs
        table = scores >= limits
        return table if np.count_nonzero(table) == len(limits) else None

    @cached_property
    def _centred(self) -> tuple[Array, Array, float]:
        """A row, the columns about it above a line of -1/2, and their greatest squared length."""
        d, n = self._columns.shape
        origin, lifted = self._columns[:, :1], np.empty((d + 1, n))
        lifted[d] = -0.5
        gaps = np.subtract(self._columns, origin, out=lifted[:d])
        return origin.T, lifted, float(np.maximum.reduce(squared_lengths(gaps.T)))

    @cached_property
    def _terms(self) -> Array:
        """Lines for the rows' gaps and their squares, above those for a weight and a member."""
        (d, n), weights = self._columns.shape, self.data.weights
        terms = np.ones((2 * d + 2, n))
        if weights is not None:
            terms[-2:] = weights, np.sign(weights)
        return terms

    def _stats(self, table: Array, anchors: Array) -> ClusterStats:
        (d, n), terms, shares = self._columns.shape, self._terms, table.astype(np.float64)
        gaps = anchors.T.dot(shares, out=terms[:d])
        np.subtract(self._columns, gaps, out=gaps)
        np.multiply(gaps, gaps, out=terms[d:-2])
        if self.data.weights is not None:
            terms[:-2] *= self.data.weights
        sums = shares.dot(terms.T)
        moved = n if self._table is None else np.count_nonzero(table != self._table) / 2
        self._table, scatter = table, np.add.reduce(sums[:, d:-2], 1)
        return ClusterStats(
            anchors, sums[:, :d], scatter, sums[:, -2], sums[:, -1], np.array(moved, float)
        )


def _labels_of(table: Array) -> Array:
    return np.arange(len(table), dtype=np.float32).dot(table).astype(np.int32)
