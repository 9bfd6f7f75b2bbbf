"""Two ways to save the filter work: skipping rows, or skipping centres.

`HamerlyPruning` skips rows by the bounds of Hamerly (2010). `ProjectionPruning` is for data that
stretches along an axis. Two points are at least as far apart as their positions on the axis, so
with rows and centres sorted by position, a block of rows needs only a window of centres.
"""

import cupy
import numpy as np
import triton
import triton.language as tl
from numpy.typing import NDArray

from ..._ops.namespace import Array
from . import driver, tiles
from .common import append, load_rows
from .packing import MAX_DRIFT, N_ACTIVE, ROUND_UP, PackedRows

_SAMPLE_CENTERS = 64
_POWER_ITERATIONS = 4
# The share of a typical centre's squared length that must lie along the axis. Three columns of
# noise have 0.25, and their windows already spare more than skipping rows does.
_AXIS_SHARE = 0.2

ROUND_DOWN = tl.constexpr(1 - 2.0**-20)

BLOCK = tl.constexpr(1024)


class HamerlyPruning:
    """Skips a row while its lower bound exceeds its upper bound. It stores only their
    difference."""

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

    def prune(self, labels: Array, drifts: Array, counters: Array, block: int) -> None:
        n = len(labels) // self._n_problems
        driver.launch(
            check_bounds, driver.covering(n, tiles.PER_ROW, self._n_problems), tiles.PER_ROW,
            labels, self.bounds, drifts, self.active, counters, n,
        )  # fmt: skip


class ProjectionPruning:
    """Searches every row, but only among the centres near it along an axis. One problem only."""

    def __init__(self, rows: PackedRows, k: int, axis: NDArray[np.float64]) -> None:
        n = rows.X.shape[0]
        self._rows, self._axis = rows, cupy.asarray(axis)
        self._row_positions = cupy.empty(n, dtype=cupy.float32)
        self._center_positions = cupy.empty(k, dtype=cupy.float32)
        self._project(rows.X, self._row_positions)
        # Rows far off the axis are far from their centres too, and would widen any block's window.
        off_axis = cupy.abs(rows.norms - cupy.square(self._row_positions))
        shells = cupy.frexp(off_axis + 2.0**-10)[1].astype(cupy.float32)
        keys = shells * 4 + cupy.arctan(self._row_positions * rows.width**-0.5)
        self.active = cupy.argsort(keys).astype(cupy.int32)
        self.order = cupy.empty(k, dtype=cupy.int32)
        # How far each row's own centre is, at the most.
        self.bounds = cupy.full(n, np.inf, dtype=cupy.float32)
        self.windows = cupy.empty((-(-n // tiles.LEAST_BLOCK), 2), dtype=cupy.int32)

    def sort(self, centers: Array) -> None:
        k = centers.shape[0]
        self._project(centers, self._center_positions)
        driver.launch(
            sort_centers, driver.covering(k, tiles.SORTING), tiles.SORTING,
            self._center_positions, self.order, k,
        )  # fmt: skip

    def prune(self, labels: Array, drifts: Array, counters: Array, block: int) -> None:
        n, tile = labels.shape[0], {"ROWS": block, "num_warps": 4}
        counters[N_ACTIVE.value, ...].fill(n)
        driver.launch(
            find_windows, driver.covering(n, tile), tile,
            labels, self.bounds, drifts, self._rows.norms, self._row_positions,
            self._center_positions,
            self.active, self.windows, n, drifts.shape[0],
        )  # fmt: skip

    def _project(self, table: Array, positions: Array) -> None:
        n, d = table.shape
        tile = tiles.streaming(d)
        driver.launch(
            project_rows, driver.covering(n, tile), tile,
            table, self._rows.origin, self._rows.scale, self._axis, positions, n, d,
        )  # fmt: skip


def choose_pruning(rows: PackedRows, centers: Array) -> HamerlyPruning | ProjectionPruning:
    """The pruning for a run that starts from `centers`. It may read a sample of them."""
    k = centers.shape[0]
    if rows.n_problems == 1 and tiles.should_project(rows.n, rows.width, k):
        axis = _main_axis(centers[:: -(-k // _SAMPLE_CENTERS)].get())
        if axis is not None:
            return ProjectionPruning(rows, k, axis)
    return HamerlyPruning(rows, k)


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


@triton.jit
def check_bounds(
    labels: tl.tensor,
    slacks: tl.tensor,
    drifts: tl.tensor,
    active: tl.tensor,
    counters: tl.tensor,
    n: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """Shrink each row's slack by the centres' drift, and list the rows that have none left."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    is_row = rows < n
    own = tl.load(drifts + tl.load(labels + rows, mask=is_row, other=0))
    rival = tl.load(counters + MAX_DRIFT).to(tl.float32, bitcast=True)
    slack = (tl.load(slacks + rows, mask=is_row, other=0.0) - (own + rival)) * ROUND_DOWN
    tl.store(slacks + rows, slack, mask=is_row)
    is_active = is_row & ~(slack > 0)
    tl.store(active + append(counters + N_ACTIVE, is_active), rows, mask=is_active)


@triton.jit
def project_rows(
    table: tl.tensor,
    origin: tl.tensor,
    scale: tl.tensor,
    axis: tl.tensor,
    positions: tl.tensor,
    n: tl.tensor,
    d: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write each row's coordinate along `axis`, in the filter's units."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    products = tl.zeros((ROWS, COLUMNS), tl.float64)
    for first in range(0, d, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        values = load_rows(table, rows, rows < n, columns, d)
        values -= tl.load(origin + columns, mask=columns < d, other=0.0)[None, :]
        products += values * tl.load(axis + columns, mask=columns < d, other=0.0)[None, :]
    tl.store(positions + rows, (tl.sum(products, 1) * tl.load(scale)).to(tl.float32), mask=rows < n)


@triton.jit
def sort_centers(positions: tl.tensor, order: tl.tensor, k: tl.tensor, ROWS: tl.constexpr) -> None:
    """Sort by counting, for each centre, those that come before it."""
    centers = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    own = tl.load(positions + centers, mask=centers < k)[:, None]
    before = tl.zeros((ROWS, BLOCK), tl.int32)
    for first in range(0, k, BLOCK):
        others = (first + tl.arange(0, BLOCK))[None, :]
        theirs = tl.load(positions + others, mask=others < k, other=float("inf"))
        before += ((theirs < own) | ((theirs == own) & (others < centers[:, None]))).to(tl.int32)
    tl.store(order + tl.sum(before, 1), centers, mask=centers < k)


@triton.jit
def find_windows(
    labels: tl.tensor,
    radii: tl.tensor,
    drifts: tl.tensor,
    norms: tl.tensor,
    row_positions: tl.tensor,
    center_positions: tl.tensor,
    active: tl.tensor,
    windows: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """For each of the filter's blocks, the places of the centres that may be nearest to a row.

    `radii` bound the distances to the rows' own centres, as they were before they drifted.
    """
    places = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    rows = tl.load(active + tl.minimum(places, n - 1))
    radius = tl.load(radii + rows) + tl.load(drifts + tl.load(labels + rows))
    radius = radius * ROUND_UP + tl.sqrt(tl.load(norms + rows)) * 2.0**-20  # for rounding
    is_bounded = radius < float("inf")
    position = tl.load(row_positions + rows)
    low = tl.min(tl.where(is_bounded, position - radius, -float("inf")), 0)
    high = tl.max(tl.where(is_bounded, position + radius, float("inf")), 0)
    below, above = tl.zeros((BLOCK,), tl.int32), tl.zeros((BLOCK,), tl.int32)
    for first in range(0, k, BLOCK):
        centers = first + tl.arange(0, BLOCK)
        theirs = tl.load(center_positions + centers, mask=centers < k, other=float("nan"))
        below += (theirs < low).to(tl.int32)
        above += (theirs > high).to(tl.int32)
    tl.store(windows + 2 * tl.program_id(0), tl.sum(below, 0))
    tl.store(windows + 2 * tl.program_id(0) + 1, k - tl.sum(above, 0))
