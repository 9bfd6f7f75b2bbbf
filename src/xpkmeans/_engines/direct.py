"""The portable engine for tiny jobs: every difference at once, in the fewest array operations."""

from .._data import Data
from .._namespace import Array
from .protocol import Engine, Tally

MAX_ROWS = 8192
"""A BLAS shares longer dot products among threads, so that their bits depend on how many."""


class DirectEngine(Engine):
    name = "portable"

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        xp, (n, d) = data.xp, data.X.shape
        # With rows along the last axis, the inner loops are long however few the columns are.
        columns = xp.reshape(xp.astype(data.X, data.wide).T, (-1,))
        self._columns = xp.reshape(columns, (d, 1, n))
        self._is_member = xp.ones(n, dtype=data.wide, device=data.device)
        if data.weights is not None:
            self._is_member = xp.sign(data.weights)
        self.forget()

    def peak(self) -> Array:
        return self.data.xp.max(abs(self._columns))

    def nearest(self, centers: Array) -> Array:
        return self._lowest(self._measure(centers)[1])

    def costs(self, centers: Array, labels: Array) -> Array:
        xp = self.data.xp
        gaps = self._columns[:, 0, :] - xp.take(centers.T, labels, axis=1)
        return xp.sum(gaps * gaps, axis=0)

    def step(self, centers: Array) -> Tally:
        gaps, table = self._measure(centers)
        return self._tally(self._lowest(table), centers, gaps, table)

    def adopt(self, labels: Array, anchors: Array) -> Tally:
        return self._tally(labels, anchors, *self._measure(anchors))

    def forget(self) -> None:
        self.labels = self.data.put(-1, self.data.xp.int32)
        self._identity: Array = None

    def _measure(self, centers: Array) -> tuple[Array, Array]:
        """The (d, k, n) differences and the (k, n) squared distances."""
        gaps = self._columns - centers.T[:, :, None]
        return gaps, self.data.xp.sum(gaps * gaps, axis=0)

    def _lowest(self, table: Array) -> Array:
        xp = self.data.xp
        return xp.astype(xp.argmin(table, axis=0), xp.int32)

    def _tally(self, labels: Array, anchors: Array, gaps: Array, table: Array) -> Tally:
        data, xp = self.data, self.data.xp
        if self._identity is None:
            self._identity = xp.eye(anchors.shape[0], dtype=data.wide, device=data.device)
        shares = xp.take(self._identity, labels, axis=1)
        weights = members = shares @ self._is_member
        if data.weights is not None:
            shares = shares * data.weights
            weights = shares @ self._is_member
        moved = data.put(xp.count_nonzero(labels != self.labels), data.wide)
        self.labels = labels
        offsets, scatter = xp.vecdot(gaps, shares).T, xp.vecdot(table, shares)
        return Tally(xp.astype(anchors, data.wide), offsets, scatter, weights, members, moved)
