"""The engine for any array API namespace, in terms of its filter and its accumulator."""

from functools import cached_property

import numpy as np

from ..._ops.data import Data
from ..._ops.namespace import Array
from ..._ops.scatter import affordable, clusters_of
from ..base import ClusterStats, Engine
from .accumulator import Accumulator, gaps
from .filter import Filter

# Elements in a chunk's temporaries: cache-sized on the host, enough to fill a GPU elsewhere.
_HOST_CHUNK = 1 << 19
_DEVICE_CHUNK = 1 << 25
_ELEMENT_BYTES = 32
_MOST_KEPT_BYTES = 1 << 30


class PortableEngine(Engine):
    name = "portable"
    takes_stacks = True
    _sums: Accumulator | None

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        most = _HOST_CHUNK if data.xp is np else _DEVICE_CHUNK
        self._chunk = affordable(most, _ELEMENT_BYTES, data.spare_bytes)
        self._filter = Filter(data, self._chunk)
        self.reset()

    def max_abs(self) -> Array:
        return self.data.xp.max(self._filter.peaks)

    def nearest(self, centers: Array) -> Array:
        return self._filter.nearest(centers, 0)

    def costs(self, centers: Array, labels: Array) -> Array:
        data, xp = self.data, self.data.xp
        clusters = clusters_of(data, labels, centers.shape[0])
        parts = gaps(data, None, centers, clusters, self._chunk)
        return xp.concat([xp.sum(gap * gap, axis=1) for _, gap in parts])

    def update_labels(self, centers: Array) -> ClusterStats:
        labels = self._filter.nearest(centers, self._room)
        # Without float64 there is no precision to spend on running sums.
        if self._sums is None or self.data.wide != self.data.xp.float64:
            return self.set_labels(labels, centers)
        (movers,) = self.data.xp.nonzero(labels != self.labels)
        self._sums = self._sums.following(movers, self.labels, labels, centers)
        self.labels = labels
        return self._sums.stats(self._count_by_problem(movers))

    def set_labels(self, labels: Array, anchors: Array) -> ClusterStats:
        (movers,) = self.data.xp.nonzero(labels != self.labels)
        self._sums = Accumulator.afresh(self.data, self._chunk, labels, anchors)
        self.labels = labels
        return self._sums.stats(self._count_by_problem(movers))

    def reset(self) -> None:
        self.labels, self._sums = self.data.put(-1, self.data.xp.int32), None
        self._filter.reset()

    @cached_property
    def _room(self) -> int:
        """The bytes in which a fit may keep the filter's copy of the rows."""
        data = self.data
        is_narrow = data.X.dtype not in (data.xp.float32, data.wide)  # the copy would outgrow X
        room = 4 * self._chunk if is_narrow else _MOST_KEPT_BYTES
        if data.spare_bytes is None:
            return room
        return min(room, data.spare_bytes - _ELEMENT_BYTES * self._chunk)

    def _count_by_problem(self, rows: Array) -> Array:
        """How many of the ascending `rows` each problem has."""
        data, xp, b = self.data, self.data.xp, self.data.n_problems
        if b == 1 or not rows.shape[0]:
            shape = () if b == 1 else (b,)
            return xp.full(shape, rows.shape[0], dtype=data.wide, device=data.device)
        edges = xp.searchsorted(rows, data.arange(b + 1) * (data.X.shape[0] // b))
        return xp.astype(edges[1:] - edges[:-1], data.wide)
