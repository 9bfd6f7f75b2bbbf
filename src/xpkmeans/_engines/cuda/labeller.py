"""Nearest centres, with bounds that carry over from one set of centres to the next."""

import cupy

from ..._namespace import Array
from . import driver, grid, tiles
from .kernels.filter import filter_rows
from .kernels.pack import N_SLOTS, pack_centers
from .kernels.recheck import decide_rows, mark_candidates
from .packed import PackedRows
from .pruning import Screen, Windows


class Labeller:
    """Its arrays never move, so that a recorded graph stays valid."""

    def __init__(self, rows: PackedRows, centers: Array, pruning: Screen | Windows) -> None:
        n, k = rows.X.shape[0], centers.shape[0]
        padded_k = -(-k // tiles.CENTER_PADDING) * tiles.CENTER_PADDING
        self.labels = cupy.zeros(n, dtype=cupy.int32)
        self._rows, self._pruning = rows, pruning
        self._previous = centers.copy()
        self._halves = cupy.empty((padded_k, rows.width), dtype=cupy.float16)
        self._norms = cupy.empty(padded_k, dtype=cupy.float32)
        self._drifts = cupy.empty(k, dtype=cupy.float32)
        self._close = cupy.empty((n, 4), dtype=cupy.int32)
        self._marks = cupy.empty(tiles.marks_shape(n, rows.width, k), dtype=cupy.int32)
        self._slots = cupy.empty(N_SLOTS, dtype=cupy.int32)

    def update(self, centers: Array) -> None:
        """Set `labels` to the nearest of `centers`, which are C-contiguous float64."""
        self._slots.fill(0)
        self._pruning.sort(centers)
        self._pack(centers)
        self._filter(centers)
        for start in range(0, self.labels.shape[0], self._marks.shape[0]):
            self._recheck(centers, start)

    def _pack(self, centers: Array) -> None:
        rows, (k, d), padded_k = self._rows, centers.shape, self._halves.shape[0]
        tile = tiles.packing(d)
        driver.launch(
            pack_centers, grid.covering(padded_k, tile), tile,
            centers, self._previous, self._pruning.order, rows.origin, rows.scale,
            self._halves, self._norms, self._drifts, self._slots, k, padded_k, d, rows.width,
        )  # fmt: skip

    def _filter(self, centers: Array) -> None:
        rows, pruning, (k, d) = self._rows, self._pruning, centers.shape
        tile = tiles.filtering(d, k, driver.hardware().capability, isinstance(pruning, Windows))
        pruning.prune(self.labels, self._drifts, self._slots, tile["ROWS"])
        driver.launch(
            filter_rows, grid.looping(self.labels.shape[0], tile), tile,
            rows.halves, rows.norms, rows.errors, self._halves, self._norms,
            pruning.active, pruning.order, pruning.windows, pruning.bounds,
            self.labels, self._close, self._slots, k, d, rows.width,
        )  # fmt: skip

    def _recheck(self, centers: Array, start: int) -> None:
        rows, (k, d) = self._rows, centers.shape
        capacity, n_words = self._marks.shape
        batch = (self._close[start:], self._marks, self._slots, start, capacity, n_words, k)
        tile = tiles.marking(d, k, driver.hardware().capability)
        driver.launch(
            mark_candidates, grid.looping(capacity * -(-k // tile["CENTERS"]), tile), tile,
            rows.halves, rows.norms, self._halves, self._norms, *batch, rows.width,
        )  # fmt: skip
        tile = tiles.deciding(d)
        driver.launch(
            decide_rows, grid.looping(capacity, tile), tile,
            rows.X, centers, self._pruning.order, self.labels, *batch, d,
        )  # fmt: skip
