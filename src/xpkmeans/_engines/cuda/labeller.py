"""A labelling pass: pack the centres, prune, filter and recheck."""

import cupy

from ..._ops.namespace import Array
from . import driver, tiles
from .packing import N_COUNTERS, PackedRows, pack_centers
from .pruning import HamerlyPruning, ProjectionPruning
from .search import filter_rows, mark_candidates, recheck_rows


class CudaLabeller:
    """Keeps `labels` and their bounds. Its arrays never move, so a captured graph stays valid."""

    def __init__(
        self, rows: PackedRows, centers: Array, pruning: HamerlyPruning | ProjectionPruning
    ) -> None:
        b, n, self._k = rows.n_problems, rows.n, len(centers) // rows.n_problems
        padded_k = -(-self._k // tiles.CENTER_PADDING) * tiles.CENTER_PADDING
        self.labels = cupy.zeros(b * n, dtype=cupy.int32)
        self._rows, self._pruning = rows, pruning
        self._previous = centers.copy()
        self._halves = cupy.empty((b, padded_k, rows.width), dtype=cupy.float16)
        self._norms = cupy.empty(b * padded_k, dtype=cupy.float32)
        self._drifts = cupy.empty(len(centers), dtype=cupy.float32)
        self._close = cupy.empty((b, n, 4), dtype=cupy.int32)
        capacity, n_words = tiles.marks_shape(b * n, rows.width, self._k)
        self._marks = cupy.empty((b, -(-capacity // b), n_words), dtype=cupy.int32)
        self._counters = cupy.empty(b * N_COUNTERS, dtype=cupy.int32)

    def update(self, centers: Array, is_idle: Array | None = None) -> None:
        """Set `labels` to the nearest of `centers`, which are C-contiguous float64.

        A problem whose line of `is_idle` starts with 1 has the same centres as before.
        """
        if is_idle is None:
            is_idle = cupy.zeros((self._rows.n_problems, 2), dtype=cupy.int32)
        self._counters.fill(0)
        self._pruning.sort(centers)
        self._pack(centers)
        self._filter(centers, is_idle)
        for start in range(0, self._rows.n, self._marks.shape[1]):
            self._recheck(centers, start)

    def _pack(self, centers: Array) -> None:
        rows, k, d, padded_k = self._rows, self._k, centers.shape[1], self._halves.shape[1]
        tile = tiles.packing(d)
        driver.launch(
            pack_centers, driver.covering(padded_k, tile, rows.n_problems), tile,
            centers, self._previous, self._pruning.order, rows.origin, rows.scale,
            self._halves, self._norms, self._drifts, self._counters, k, padded_k, d, rows.width,
        )  # fmt: skip

    def _filter(self, centers: Array, is_idle: Array) -> None:
        rows, pruning, k, d = self._rows, self._pruning, self._k, centers.shape[1]
        tile = tiles.filtering(
            d, k, driver.hardware().capability, isinstance(pruning, ProjectionPruning)
        )
        pruning.prune(self.labels, self._drifts, self._counters, tile["ROWS"])
        driver.launch(
            filter_rows, driver.looping(rows.n, tile, rows.n_problems), tile,
            rows.halves, rows.norms, rows.errors, self._halves, self._norms,
            pruning.active, pruning.order, pruning.windows, pruning.bounds,
            self.labels, self._close, self._counters, is_idle, k, d, rows.width,
        )  # fmt: skip

    def _recheck(self, centers: Array, start: int) -> None:
        rows, k, d = self._rows, self._k, centers.shape[1]
        b, capacity, n_words = self._marks.shape
        batch = (self._close[:, start:], self._marks, self._counters, start, capacity, n_words, k)
        tile = tiles.marking(d, k, driver.hardware().capability)
        driver.launch(
            mark_candidates, driver.looping(capacity * -(-k // tile["CENTERS"]), tile, b), tile,
            rows.halves, rows.norms, self._halves, self._norms, *batch, rows.width,
        )  # fmt: skip
        tile = tiles.rechecking(d)
        driver.launch(
            recheck_rows, driver.looping(capacity, tile, b), tile,
            rows.X, centers, self._pruning.order, self.labels, *batch, d,
        )  # fmt: skip
