"""Nearest centres, with bounds that carry over from one set of centres to the next."""

import cupy

from ..._namespace import Array
from . import driver, grid, tiles
from .kernels.filter import filter_rows
from .kernels.pack import N_SLOTS, pack_centers
from .kernels.recheck import decide_rows, mark_candidates
from .kernels.screen import screen_rows
from .packed import PackedRows


class Labeller:
    """Its arrays never move, so that a recorded graph stays valid."""

    def __init__(self, rows: PackedRows, centers: Array) -> None:
        n, k = rows.X.shape[0], centers.shape[0]
        padded_k = -(-k // tiles.CENTER_PADDING) * tiles.CENTER_PADDING
        self.labels = cupy.zeros(n, dtype=cupy.int32)
        self._rows = rows
        # How much nearer each row's own centre is than any other, at the least.
        self._slacks = cupy.zeros(n, dtype=cupy.float32)
        self._previous = centers.copy()
        self._halves = cupy.empty((padded_k, rows.width), dtype=cupy.float16)
        self._norms = cupy.empty(padded_k, dtype=cupy.float32)
        self._drifts = cupy.empty(k, dtype=cupy.float32)
        self._active = cupy.empty(n, dtype=cupy.int32)
        self._close = cupy.empty(n, dtype=cupy.int32)
        self._limits = cupy.empty(n, dtype=cupy.float32)
        self._marks = cupy.empty(tiles.marks_shape(n, rows.width, k), dtype=cupy.int32)
        self._slots = cupy.empty(N_SLOTS, dtype=cupy.int32)

    def update(self, centers: Array) -> None:
        """Set `labels` to the nearest of `centers`, which are C-contiguous float64."""
        rows, slots = self._rows, self._slots
        (n, d), k, padded_k = rows.X.shape, centers.shape[0], self._halves.shape[0]
        slots.fill(0)
        tile = tiles.packing(d)
        driver.launch(
            pack_centers, grid.covering(padded_k, tile), tile,
            centers, self._previous, rows.origin, rows.scale,
            self._halves, self._norms, self._drifts, slots,
            k, padded_k, d, rows.width,
        )  # fmt: skip
        driver.launch(
            screen_rows, grid.covering(n, tiles.PER_ROW), tiles.PER_ROW,
            self.labels, self._slacks, self._drifts, self._active, slots, n,
        )  # fmt: skip
        tile = tiles.filtering(d, k, driver.hardware().capability)
        driver.launch(
            filter_rows, grid.looping(n, tile), tile,
            rows.halves, rows.norms, rows.errors, self._halves, self._norms,
            self._active, self.labels, self._slacks, self._close, self._limits, slots,
            k, d, rows.width,
        )  # fmt: skip
        for start in range(0, n, self._marks.shape[0]):
            self._recheck(centers, start)

    def _recheck(self, centers: Array, start: int) -> None:
        rows, (k, d) = self._rows, centers.shape
        capacity, n_words = self._marks.shape
        batch = (self._close, self._marks, self._slots, start, capacity, n_words, k)
        tile = tiles.marking(d, k, driver.hardware().capability)
        driver.launch(
            mark_candidates, grid.looping(capacity * -(-k // tile["CENTERS"]), tile), tile,
            rows.halves, rows.norms, self._halves, self._norms, self._limits, *batch, rows.width,
        )  # fmt: skip
        tile = tiles.deciding(d)
        driver.launch(
            decide_rows, grid.looping(capacity, tile), tile,
            rows.X, centers, self.labels, *batch, d,
        )  # fmt: skip
