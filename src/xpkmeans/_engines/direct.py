"""The portable engine for tiny jobs in NumPy: every difference at once, in the fewest calls."""

import numpy as np

from .._data import Data
from .._namespace import Array
from .protocol import Engine, Tally

MAX_ROWS = 8192
"""A BLAS shares longer dot products among threads, so that their bits depend on how many."""


class DirectEngine(Engine):
    name = "portable"

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        # With rows along the last axis, the inner loops are long however few the columns are.
        self._columns = data.X.T.astype(np.float64, order="C")
        self.forget()

    def peak(self) -> Array:
        return np.abs(self._columns).max()

    def nearest(self, centers: Array) -> Array:
        return self._measure(centers)[1].argmin(axis=0).astype(np.int32)

    def costs(self, centers: Array, labels: Array) -> Array:
        gaps = self._columns - centers.T.take(labels, axis=1)
        return np.add.reduce(gaps * gaps)

    def assign(self, centers: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            table = self._measure(centers)[1]
        return table.argmin(axis=0).astype(np.int32), np.minimum.reduce(table)

    def step(self, centers: Array) -> Tally:
        gaps, table = self._measure(centers)
        return self._tally(table.argmin(axis=0).astype(np.int32), centers, gaps, table)

    def adopt(self, labels: Array, anchors: Array) -> Tally:
        return self._tally(labels, anchors, *self._measure(anchors))

    def forget(self) -> None:
        self.labels = -1
        self._identity: Array = None

    def _measure(self, centers: Array) -> tuple[Array, Array]:
        """The (d, k, n) differences and the (k, n) squared distances."""
        gaps = self._columns[:, None, :] - centers.T[:, :, None]
        return gaps, np.add.reduce(gaps * gaps)

    def _tally(self, labels: Array, anchors: Array, gaps: Array, table: Array) -> Tally:
        data = self.data
        if self._identity is None:
            self._identity = np.eye(len(anchors))
            self._is_member = (
                np.ones(len(labels)) if data.weights is None else np.sign(data.weights)
            )
        shares = self._identity.take(labels, axis=1)
        weights = members = shares @ self._is_member
        if data.weights is not None:
            shares = shares * data.weights
            weights = shares @ self._is_member
        moved = np.array(float(np.count_nonzero(labels != self.labels)))
        self.labels = labels
        offsets, scatter = np.vecdot(gaps, shares).T, np.vecdot(table, shares)
        return Tally(anchors.astype(np.float64), offsets, scatter, weights, members, moved)
