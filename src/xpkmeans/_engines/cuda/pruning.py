"""The two ways of sparing the filter work: skipping rows, or skipping centres."""

import cupy
import numpy as np
from numpy.typing import NDArray

from ..._namespace import Array
from . import driver, grid, tiles
from .kernels.pack import N_ACTIVE
from .kernels.screen import screen_rows
from .kernels.window import cast_shadows, find_windows, sort_centers
from .packed import PackedRows

_SAMPLE_CENTERS = 64
_POWER_ITERATIONS = 4
# The share of a typical centre's squared length that must lie along the axis. Three columns of
# noise have 0.25, and their windows already spare more than skipping rows does.
_AXIS_SHARE = 0.2


class Screen:
    """Rows whose lead over other centres survives the centres' moves are skipped."""

    def __init__(self, rows: PackedRows, k: int) -> None:
        n, self._n_problems = len(rows.X), rows.n_problems
        self.active = cupy.empty(n, dtype=cupy.int32)
        self.order = cupy.arange(k, dtype=cupy.int32)
        if rows.n_problems > 1:
            self.order %= k // rows.n_problems
        # How much nearer each row's own centre is than any other, at the least.
        self.bounds = cupy.zeros(n, dtype=cupy.float32)
        self.windows = self.order  # never read

    def sort(self, centers: Array) -> None:
        """The centres keep their order."""

    def prune(self, labels: Array, drifts: Array, slots: Array, block: int) -> None:
        n = len(labels) // self._n_problems
        driver.launch(
            screen_rows, grid.covering(n, tiles.PER_ROW, self._n_problems), tiles.PER_ROW,
            labels, self.bounds, drifts, self.active, slots, n,
        )  # fmt: skip


class Windows:
    """Every row is active, but meets only the centres near it along an axis. Not for stacks."""

    def __init__(self, rows: PackedRows, k: int, axis: NDArray[np.float64]) -> None:
        n = rows.X.shape[0]
        self._rows, self._axis = rows, cupy.asarray(axis)
        self._row_shadows = cupy.empty(n, dtype=cupy.float32)
        self._center_shadows = cupy.empty(k, dtype=cupy.float32)
        self._cast(rows.X, self._row_shadows)
        # Rows far off the axis are far from their centres too, and would widen any block's window.
        off_axis = cupy.abs(rows.norms - cupy.square(self._row_shadows))
        shells = cupy.frexp(off_axis + 2.0**-10)[1].astype(cupy.float32)
        keys = shells * 4 + cupy.arctan(self._row_shadows * rows.width**-0.5)
        self.active = cupy.argsort(keys).astype(cupy.int32)
        self.order = cupy.empty(k, dtype=cupy.int32)
        # How far each row's own centre is, at the most.
        self.bounds = cupy.full(n, np.inf, dtype=cupy.float32)
        self.windows = cupy.empty((-(-n // tiles.LEAST_BLOCK), 2), dtype=cupy.int32)

    def sort(self, centers: Array) -> None:
        k = centers.shape[0]
        self._cast(centers, self._center_shadows)
        driver.launch(
            sort_centers, grid.covering(k, tiles.SORTING), tiles.SORTING,
            self._center_shadows, self.order, k,
        )  # fmt: skip

    def prune(self, labels: Array, drifts: Array, slots: Array, block: int) -> None:
        n, tile = labels.shape[0], {"ROWS": block, "num_warps": 4}
        slots[N_ACTIVE.value, ...].fill(n)
        driver.launch(
            find_windows, grid.covering(n, tile), tile,
            labels, self.bounds, drifts, self._rows.norms, self._row_shadows, self._center_shadows,
            self.active, self.windows, n, drifts.shape[0],
        )  # fmt: skip

    def _cast(self, table: Array, shadows: Array) -> None:
        n, d = table.shape
        tile = tiles.streaming(d)
        driver.launch(
            cast_shadows, grid.covering(n, tile), tile,
            table, self._rows.origin, self._rows.scale, self._axis, shadows, n, d,
        )  # fmt: skip


def choose_pruning(rows: PackedRows, centers: Array) -> Screen | Windows:
    """For a run that starts from `centers`. It may read a sample of them."""
    k = centers.shape[0]
    if rows.n_problems == 1 and tiles.repays_windows(rows.n, rows.width, k):
        axis = _main_axis(centers[:: -(-k // _SAMPLE_CENTERS)].get())
        if axis is not None:
            return Windows(rows, k, axis)
    return Screen(rows, k)


def _main_axis(points: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """A unit vector along which most points lie, if there is one."""
    points = points - np.median(points, axis=0)
    lengths = np.linalg.norm(points, axis=1)
    if not lengths.any():
        return None
    directions = points[lengths > 0] / lengths[lengths > 0, None]
    axis: NDArray[np.float64] = directions[np.argmax(np.abs(directions @ directions.T).sum(axis=1))]
    for _ in range(_POWER_ITERATIONS):
        axis = (directions @ axis) @ directions
        axis /= np.linalg.norm(axis)
    return axis if np.median((directions @ axis) ** 2) >= _AXIS_SHARE else None
