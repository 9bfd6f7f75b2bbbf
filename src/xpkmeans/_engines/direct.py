"""The portable engine for tiny jobs in NumPy: whole tables at once, in the fewest calls."""

from functools import cached_property

import numpy as np

from .._data import Data
from .._namespace import Array
from .protocol import Engine, Tally

MAX_ROWS = 8192
"""A BLAS shares longer dot products among threads, so that their bits depend on how many."""
# Up to this many differences take less time than the calls that would spare them.
_FEW_DIFFERENCES = 1 << 13
# Between these sums of squares, no product overflows, and none that underflows matters.
_LEAST_SIZE, _GREATEST_SIZE = 2.0**-900, 2.0**1000


class DirectEngine(Engine):
    """It tallies by `shares`: a (k, n) table that has a 1 where a row is in a cluster."""

    name = "portable"

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        # With rows along the last axis, the inner loops are long however few the columns are.
        self._columns = data.X.T.astype(np.float64, order="C")
        self.forget()

    def peak(self) -> Array:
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
        if (shares := self._filter(centers)) is None:
            table = self._measure(centers)[1]
            return _lowest(table), np.minimum.reduce(table)
        labels = _labels_of(shares)
        return labels, self.costs(centers, labels)

    def step(self, centers: Array) -> Tally:
        anchors = centers.astype(np.float64)
        if (shares := self._filter(anchors)) is None:
            gaps, table = self._measure(anchors)
            return self._tally(_lowest(table), anchors, gaps, table)
        gaps = anchors.T.dot(shares)
        np.subtract(self._columns, gaps, out=gaps)
        costs = np.einsum("jn,jn->n", gaps, gaps)
        return self._tally(_labels_of(shares), anchors, gaps, costs, shares)

    def adopt(self, labels: Array, anchors: Array) -> Tally:
        anchors = anchors.astype(np.float64)
        return self._tally(labels, anchors, *self._measure(anchors))

    def forget(self) -> None:
        self.labels = -1
        self._identity: Array = None

    def _measure(self, centers: Array) -> tuple[Array, Array]:
        """The (d, k, n) differences and the (k, n) squared distances."""
        gaps = self._columns[:, None, :] - centers.T[:, :, None]
        return gaps, np.add.reduce(gaps * gaps)

    def _filter(self, centers: Array) -> Array | None:
        """The shares by one product, if that pays and its rounding leaves no row in doubt."""
        k, d = centers.shape
        if k * self._columns.size <= _FEW_DIFFERENCES:
            return None
        mean, centred, greatest = self._centred
        points = centers - mean
        norms = np.vecdot(points, points)
        if not _LEAST_SIZE < (size := greatest + sum(norms.tolist())) < _GREATEST_SIZE:
            return None
        scores = points.dot(centred)
        scores -= norms[:, None] * 0.5
        limits = np.maximum.reduce(scores)
        limits -= (d + 4) * 2.0**-50 * size  # the errors of two scores, and of their exact costs
        is_within = scores >= limits
        return is_within.astype(float) if np.count_nonzero(is_within) == len(limits) else None

    @cached_property
    def _centred(self) -> tuple[Array, Array, float]:
        """The mean, the columns about it, and a row's greatest squared distance from it."""
        mean = np.add.reduce(self._columns, axis=1) / len(self.data.X)
        gaps = self._columns - mean[:, None]
        return mean, gaps, float(np.einsum("jn,jn->n", gaps, gaps).max())

    @cached_property
    def _is_member(self) -> Array:
        weights = self.data.weights
        return np.ones(len(self.data.X)) if weights is None else np.sign(weights)

    def _tally(
        self, labels: Array, anchors: Array, gaps: Array, costs: Array, shares: Array = None
    ) -> Tally:
        """`gaps` and `costs` are to every anchor, or with `shares` to each row's own."""
        if shares is None:
            if self._identity is None:
                self._identity = np.eye(len(anchors))
            shares = self._identity.take(labels, axis=1)
        weights = members = shares.dot(self._is_member)
        if self.data.weights is not None:
            shares *= self.data.weights
            weights = shares.dot(self._is_member)
        offsets = shares.dot(gaps.T) if gaps.ndim == 2 else np.vecdot(gaps, shares).T
        moved = np.array(float(np.count_nonzero(labels != self.labels)))
        self.labels = labels
        return Tally(anchors, offsets, np.vecdot(costs, shares), weights, members, moved)


def _lowest(table: Array) -> Array:
    return table.argmin(axis=0).astype(np.int32)


def _labels_of(shares: Array) -> Array:
    return np.arange(float(len(shares))).dot(shares).astype(np.int32)
