"""The portable engine for tiny jobs in NumPy: whole tables at once, in the fewest calls."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..._ops.data import Data
from ..._ops.exact_sums import OFFSET, Sums, join, split
from ..._ops.formulas import is_imprecise, mean, scatter_change
from ..._ops.namespace import Array, ordered_sum, squared_lengths
from ..base import ClusterStats, Engine, IterationStats, Lookahead, Update, UpdateRule

# Up to this many differences take less time than the calls that would spare them.
_FEW_DIFFERENCES = 1 << 11
# Between these sums of squares, no product overflows, and none that underflows matters.
_LEAST_SIZE, _GREATEST_SIZE = 2.0**-900, 2.0**1000


class TinyEngine(Engine):
    """It keeps a partition as a (k, n) table that is true where a row is in a cluster."""

    name = "portable"
    _table: Array
    _anchors: Array
    _limbs: Array
    """(limbs, k, d + 3): the sums of the offsets, then those of the scalars."""

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        # With rows along the last axis, the inner loops are long however few the columns are.
        self._columns = data.X.T.astype(np.float64, order="C")
        self.reset()

    @property
    def labels(self) -> Array:
        return _labels_of(self._table)

    def magnitudes(self) -> Array:
        sizes = np.abs(self._columns)
        return np.array(
            [[sizes.max()], [sizes.min() or sizes.min(where=sizes > 0, initial=np.inf)]]
        )

    def nearest(self, centers: Array) -> Array:
        return self.assign(centers)[0]

    def costs(self, centers: Array, labels: Array) -> Array:
        gaps = centers.T.astype(np.float64).take(labels, axis=1)
        gaps -= self._columns
        gaps *= gaps
        return ordered_sum(gaps.T)

    @np.errstate(all="ignore")
    def assign(self, centers: Array) -> tuple[Array, Array]:
        if (table := self._filter(centers)) is None:
            costs = self._all_costs(centers)
            return costs.argmin(axis=0).astype(np.int32), np.minimum.reduce(costs)
        labels = _labels_of(table)
        return labels, self.costs(centers, labels)

    def update_labels(self, centers: Array) -> ClusterStats:
        if (table := self._filter(centers)) is None:
            table = np.arange(len(centers))[:, None] == self._all_costs(centers).argmin(axis=0)
        if self._table is None:
            self._anchors = self.grid.anchors(self.data, self._first_anchors(centers))
        return self._stats(table)

    def iterate(self, centers: Array, rule: UpdateRule, ahead: Sequence[Lookahead]) -> Update:
        """The rule in fewer calls, for the usual case."""
        anchors, offsets, scatter, weights, members, moved = stats = self.update_labels(centers)
        if self.data.metric.has_unit_length or 0 in members.tolist():
            return self.apply(rule, stats, centers)
        means = mean(anchors, offsets, weights[:, None]).astype(self.data.dtype, copy=False)
        exact = means.astype(np.float64, copy=False)
        errors = ordered_sum(scatter_change(exact - anchors, offsets, weights[:, None])) + scatter
        lists = [each.tolist() for each in (scatter, errors, weights, np.vecdot(exact, exact))]
        totals = max(join(lists[1]), 0.0), join(lists[0]), sum(map(is_imprecise, *lists))
        return Update(centers, stats, means, errors, [IterationStats(*totals, 0, int(moved))])

    def set_labels(self, labels: Array, anchors: Array) -> ClusterStats:
        self._anchors = self.grid.anchors(self.data, anchors)
        return self._stats(np.arange(len(anchors))[:, None] == labels)

    def sums(self) -> Sums:
        grid, limbs = self.grid, self._limbs
        return *limbs[: grid.offset_limbs, :, :-3], *limbs[: grid.scalar_limbs, :, -3:]

    def reset(self, anchors: Array | None = None) -> None:
        super().reset(anchors)
        self._table = None

    def _all_costs(self, centers: Array) -> Array:
        gaps = self._columns[:, None, :] - centers.T[:, :, None]
        gaps *= gaps
        return ordered_sum(gaps.transpose(1, 2, 0))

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
    def _terms(self) -> tuple[Array, list[Array]]:
        """A line of terms for each offset and scalar, and each limb's rounders for those lines."""
        (d, n), weights = self._columns.shape, self.data.weights
        terms = np.ones((d + 3, n))
        if weights is not None:
            terms[-2:] = weights, np.sign(weights)
        return terms, list(self.grid.rounders[0][:, [*[OFFSET] * d, *range(OFFSET)], None])

    def _stats(self, table: Array) -> ClusterStats:
        (d, n), (terms, rounders), shares = self._columns.shape, self._terms, table.astype(float)
        gaps = self._anchors.T.dot(shares, out=terms[:d])
        np.subtract(self._columns, gaps, out=gaps)
        terms[d] = ordered_sum((gaps * gaps).T)
        if self.data.weights is not None:
            terms[:-2] *= self.data.weights
        self._limbs = np.array([shares.dot(part.T) for part in split(terms, rounders)])
        sums = join(self._limbs)
        moved = n if self._table is None else np.count_nonzero(table != self._table) / 2
        self._table = table
        return ClusterStats._make((self._anchors, sums[:, :d], *sums.T[d:], np.array(moved, float)))


def _labels_of(table: Array) -> Array:
    return np.arange(len(table), dtype=np.float32).dot(table).astype(np.int32)
