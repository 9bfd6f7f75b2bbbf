"""The engine for any array API namespace, in terms of its filter and its accumulator."""

from functools import cached_property

import numpy as np

from ..._ops.data import Data
from ..._ops.exact_sums import Sums, moves
from ..._ops.namespace import Array, joined, ordered_sum
from ..._ops.scatter import affordable, clusters_of
from ..base import ClusterStats, Engine
from .accumulator import add_rows, gaps
from .bounds import Margins
from .filter import Filter

# Elements in a chunk's temporaries: cache-sized on the host, enough to fill a GPU elsewhere.
_HOST_CHUNK = 1 << 19
_DEVICE_CHUNK = 1 << 25
_ELEMENT_BYTES = 32
_MOST_KEPT_BYTES = 1 << 30


class PortableEngine(Engine):
    name = "portable"
    takes_stacks = True
    _sums: list[Array]
    _anchors: Array
    _margins: Margins | None

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        most = _HOST_CHUNK if data.xp is np else _DEVICE_CHUNK
        self._chunk = affordable(most, _ELEMENT_BYTES, data.spare_bytes)
        self._filter = Filter(data, self._chunk)
        self.reset()

    def magnitudes(self) -> Array:
        return self._filter.magnitudes

    def nearest(self, centers: Array) -> Array:
        return self._filter.nearest(centers, 0)

    def costs(self, centers: Array, labels: Array) -> Array:
        data = self.data
        clusters = clusters_of(data, labels, centers.shape[0])
        parts = gaps(data, None, centers, clusters, self._chunk)
        return joined([ordered_sum(gap * gap) for _, gap in parts])

    def update_labels(self, centers: Array) -> ClusterStats:
        data, xp, k = self.data, self.data.xp, centers.shape[0]
        sums, self._sums = self._sums, []  # Ctrl-C must leave none half done
        if xp is np and data.n_problems == 1 and not (sums and self._margins):
            self._margins = Margins(self._filter, data.X.shape[0])
        if self._margins is None:
            labels = self._filter.nearest(centers, self._room)
        else:
            labels = self._margins.nearest(centers, self.labels, self._room)
        if not sums:
            return self._sum_afresh(labels, self._first_anchors(centers))
        (movers,) = xp.nonzero(labels != self.labels)
        # Without float64, sums round, and so cannot be kept from pass to pass.
        if 2 * movers.shape[0] > labels.shape[0] or data.wide != xp.float64:
            return self._sum_afresh(labels, self._anchors)
        if movers.shape[0]:
            now, before = (clusters_of(data, each, k) for each in (labels, self.labels))
            changes = moves(data, movers, now, before)
            add_rows(sums, data, self.grid, self._anchors, *changes, self._chunk)
        return self._keep(labels, sums, movers)

    def set_labels(self, labels: Array, anchors: Array) -> ClusterStats:
        if self._margins is not None:
            self._margins.drop(labels != self.labels)
        return self._sum_afresh(labels, anchors)

    def sums(self) -> Sums:
        return tuple(self._sums)

    def reset(self, anchors: Array | None = None) -> None:
        super().reset(anchors)
        self.labels, self._sums = self.data.put(-1, self.data.xp.int32), []
        self._margins = None
        self._filter.reset()

    def _sum_afresh(self, labels: Array, anchors: Array) -> ClusterStats:
        data, grid, self._sums = self.data, self.grid, []
        self._anchors = grid.anchors(data, anchors)
        clusters = clusters_of(data, labels, anchors.shape[0])
        offsets = data.xp.zeros_like(self._anchors)
        scalars = data.xp.zeros((anchors.shape[0], 3), dtype=data.wide, device=data.device)
        sums = [offsets] * grid.offset_limbs + [scalars] * grid.scalar_limbs
        add_rows(sums, data, grid, self._anchors, None, clusters, None, self._chunk)
        return self._keep(labels, sums, data.xp.nonzero(labels != self.labels)[0])

    def _keep(self, labels: Array, sums: list[Array], movers: Array) -> ClusterStats:
        self.labels, self._sums = labels, sums
        totals = self.grid.totals(self.sums(), self._anchors)
        return ClusterStats(self._anchors, *totals, self._count_by_problem(movers))

    @cached_property
    def _room(self) -> int:
        """The bytes in which a fit may keep the filter's copy of the rows."""
        data = self.data
        is_narrow = data.X.dtype not in (data.xp.float32, data.wide)  # the copy would outgrow X
        room = 12 * self._chunk if is_narrow else _MOST_KEPT_BYTES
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
