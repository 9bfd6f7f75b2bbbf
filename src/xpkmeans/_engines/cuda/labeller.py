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
        self._slots = cupy.empty(b * N_SLOTS, dtype=cupy.int32)

    def update(self, centers: Array) -> None:
        """Set `labels` to the nearest of `centers`, which are C-contiguous float64."""
        self._slots.fill(0)
        self._pruning.sort(centers)
        self._pack(centers)
        self._filter(centers)
        for start in range(0, self._rows.n, self._marks.shape[1]):
            self._recheck(centers, start)

    def _pack(self, centers: Array) -> None:
        rows, k, d, padded_k = self._rows, self._k, centers.shape[1], self._halves.shape[1]
        tile = tiles.packing(d)
        driver.launch(
            pack_centers, grid.covering(padded_k, tile, rows.n_problems), tile,
            centers, self._previous, self._pruning.order, rows.origin, rows.scale,
            self._halves, self._norms, self._drifts, self._slots, k, padded_k, d, rows.width,
        )  # fmt: skip

    def _filter(self, centers: Array) -> None:
        rows, pruning, k, d = self._rows, self._pruning, self._k, centers.shape[1]
        tile = tiles.filtering(d, k, driver.hardware().capability, isinstance(pruning, Windows))
        pruning.prune(self.labels, self._drifts, self._slots, tile["ROWS"])
        driver.launch(
            filter_rows, grid.looping(rows.n, tile, rows.n_problems), tile,
            rows.halves, rows.norms, rows.errors, self._halves, self._norms,
            pruning.active, pruning.order, pruning.windows, pruning.bounds,
            self.labels, self._close, self._slots, k, d, rows.width,
        )  # fmt: skip

    def _recheck(self, centers: Array, start: int) -> None:
        rows, k, d = self._rows, self._k, centers.shape[1]
        b, capacity, n_words = self._marks.shape
        batch = (self._close[:, start:], self._marks, self._slots, start, capacity, n_words, k)
        tile = tiles.marking(d, k, driver.hardware().capability)
        driver.launch(
            mark_candidates, grid.looping(capacity * -(-k // tile["CENTERS"]), tile, b), tile,
            rows.halves, rows.norms, self._halves, self._norms, *batch, rows.width,
        )  # fmt: skip
        tile = tiles.deciding(d)
        driver.launch(
            decide_rows, grid.looping(capacity, tile, b), tile,
            rows.X, centers, self._pruning.order, self.labels, *batch, d,
        )  # fmt: skip
