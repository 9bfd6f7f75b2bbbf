"""Nearest centres, with bounds that carry over from one set of centres to the next."""

import cupy

from ..._namespace import Array
from . import driver, grid, tiles
from .kernels.label import filter_rows, recheck_rows, screen_rows
from .kernels.pack import N_SLOTS, pack_centers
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
        self._norms, self._errors, self._drifts = cupy.empty((3, padded_k), dtype=cupy.float32)
        self._active = cupy.empty(n, dtype=cupy.int32)
        self._close = cupy.empty(n, dtype=cupy.int32)
        self._limits = cupy.empty(n, dtype=cupy.float32)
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
            self._halves, self._norms, self._errors, self._drifts, slots,
            k, padded_k, d, rows.width,
        )  # fmt: skip
        self._previous[...] = centers
        driver.launch(
            screen_rows, grid.covering(n, tiles.PER_ROW), tiles.PER_ROW,
            self.labels, self._slacks, self._drifts, self._active, slots, n,
        )  # fmt: skip
        tile = tiles.filtering(d, k, driver.hardware().capability)
        driver.launch(
            filter_rows, grid.looping(n, tile), tile,
            rows.halves, rows.norms, rows.errors, self._halves, self._norms, self._errors,
            self._active, self.labels, self._slacks, self._close, self._limits, slots,
            k, d, rows.width,
        )  # fmt: skip
        tile = tiles.rechecking(d, k)
        driver.launch(
            recheck_rows, grid.looping(n, tile), tile,
            rows.X, centers, rows.halves, rows.norms, self._halves, self._norms,
            self._close, self._limits, self.labels, slots, k, d, rows.width,
        )  # fmt: skip

    def overrule(self, labels: Array) -> Array:
        """Take labels that need not be the nearest. Return how many differ."""
        differs = labels != self.labels
        self._slacks *= ~differs
        self.labels[...] = labels
        return differs.sum(dtype=cupy.float64)
