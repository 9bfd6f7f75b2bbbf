"""The `exact_sums`, updated only by the rows that change cluster.

Each limb is counted in its own unit, as an int64. Their sums commute, so atomics need no sort.
"""

import cupy
import triton
import triton.language as tl

from ..._ops import exact_sums
from ..._ops.data import Data
from ..._ops.exact_sums import Grid, Sums
from ..._ops.namespace import Array
from ..base import ClusterStats
from . import driver, tiles
from .common import append, exact_costs, load_rows

SCATTER = tl.constexpr(exact_sums.SCATTER)
WEIGHT = tl.constexpr(exact_sums.WEIGHT)
OFFSET = tl.constexpr(exact_sums.OFFSET)
_UNITS = 1.5 * 2.0**52
"""A rounder is this many of its limb's units."""


class CudaAccumulator:
    """Keeps the cluster statistics. Its arrays never move, so a captured graph stays valid."""

    def __init__(self, data: Data, grid: Grid, anchors: Array) -> None:
        b, d = data.n_problems, anchors.shape[1]
        n, k = len(data.X) // b, len(anchors) // b
        self._data, self._grid, self._shape = data, grid, (b, n, d, k)
        self._rounders, self._units = map(data.put, (grid.rounders, grid.rounders / _UNITS))
        # Copies spread the atomics over more addresses.
        self._copies = copies = tiles.sum_copies(b * k, d)
        self._offsets = cupy.empty((b, grid.offset_limbs, copies, k * d), dtype=cupy.int64)
        self._scalars = cupy.empty((b, grid.scalar_limbs, copies, 3 * k), dtype=cupy.int64)

        # The cluster that each row is counted in, or -1.
        self.labels = cupy.empty(b * n, dtype=cupy.int32)
        self._movers = cupy.empty(b * n, dtype=cupy.int32)
        self._sources = cupy.empty(b * n, dtype=cupy.int32)
        self._n_movers = cupy.zeros(b, dtype=cupy.int32)
        self._totals = totals = cupy.empty((b, 3 * k + 1), dtype=cupy.float64)
        # The kernel writes totals by problem, and the algorithm takes them by field.
        self._fields = totals[0, :-1] if b == 1 else cupy.empty(3 * b * k, dtype=cupy.float64)
        tables = (cupy.empty((b * k, d), dtype=cupy.float64) for _ in range(2))
        moved = totals[0, -1, ...] if b == 1 else totals[:, -1]
        self.stats = ClusterStats._make((*tables, *self._fields.reshape(3, b * k), moved))
        self.clear(anchors)

    def clear(self, anchors: Array) -> None:
        """Remove every row, and take statistics about points near `anchors` from now on."""
        self.stats.anchors[...] = self._grid.anchors(self._data, anchors)
        self.labels.fill(-1)
        self._offsets.fill(0)
        self._scalars.fill(0)

    def update(self, labels: Array) -> ClusterStats:
        """The statistics under `labels`. Only rows whose label has changed are read."""
        data, stats, (b, n, d, k) = self._data, self.stats, self._shape
        moves = (self._movers, self._sources, self._n_movers)
        sums = self._offsets, self._grid.offset_limbs, self._scalars, self._grid.scalar_limbs
        driver.launch(
            list_moves, driver.covering(n, tiles.PER_ROW, b), tiles.PER_ROW,
            labels, self.labels, *moves, n,
        )  # fmt: skip
        tile = tiles.accumulating(d)
        weights = (self._totals, 0) if data.weights is None else (data.weights, 1)
        driver.launch(
            apply_moves, (driver.looping(n, tile, b)[0], 2, b), tile,
            data.X, *weights, stats.anchors, labels, *moves, *sums, self._rounders,
            self._copies, k, d,
        )  # fmt: skip
        tile = tiles.totalling(self._copies)
        driver.launch(
            total_sums, (-(-k * max(d, 3) // tile["CELLS"]), 1, b), tile,
            *sums, self._units, self._n_movers, stats.offsets, self._totals, k, d,
        )  # fmt: skip
        if b > 1:
            by_problem = self._totals[:, :-1].reshape(b, 3, k)
            self._fields.reshape(3, b, k)[...] = by_problem.swapaxes(0, 1)
        return stats

    def sums(self) -> Sums:
        """For one problem."""
        (_, _, d, k), units = self._shape, self._units[0]
        offsets = self._offsets[0].sum(axis=1).reshape(-1, k, d)
        scalars = self._scalars[0].sum(axis=1).reshape(-1, 3, k).swapaxes(1, 2)
        offsets = offsets * units[: len(offsets), None, exact_sums.OFFSET :]
        return *offsets, *(scalars * units[: len(scalars), None, : exact_sums.OFFSET])


@triton.jit
def _add_limbs(
    cells: tl.tensor,
    limb_size: tl.tensor,
    terms: tl.tensor,
    rounders: tl.tensor,
    limbs: tl.tensor,
) -> None:
    """Split the terms as `formulas.round_to_limb` does, and add their limbs atomically."""
    for limb in range(limbs):
        rounder = tl.load(rounders + 4 * limb)
        shifted = terms + rounder
        # Near the rounder, consecutive floats are one unit apart.
        units = shifted.to(tl.int64, bitcast=True) - rounder.to(tl.int64, bitcast=True)
        # A term spans few limbs, and most float32 values fit the first alone.
        tl.atomic_add(cells + limb * limb_size, units, mask=units != 0, sem="relaxed")
        terms -= shifted - rounder


@triton.jit
def list_moves(
    labels: tl.tensor,
    counted: tl.tensor,
    movers: tl.tensor,
    sources: tl.tensor,
    n_movers: tl.tensor,
    n: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """List the rows whose label differs from `counted`, and update that."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    label = tl.load(labels + rows, mask=rows < n, other=0)
    source = tl.load(counted + rows, mask=rows < n, other=0)
    has_moved = label != source
    places = append(n_movers, has_moved)
    tl.store(movers + places, rows, mask=has_moved)
    tl.store(sources + places, source, mask=has_moved)
    tl.store(counted + rows, label, mask=has_moved)


@triton.jit
def apply_moves(
    X: tl.tensor,
    weights: tl.tensor,
    is_weighted: tl.tensor,
    anchors: tl.tensor,
    labels: tl.tensor,
    movers: tl.tensor,
    sources: tl.tensor,
    n_movers: tl.tensor,
    offsets: tl.tensor,
    offset_limbs: tl.tensor,
    scalars: tl.tensor,
    scalar_limbs: tl.tensor,
    rounders: tl.tensor,
    copies: tl.tensor,
    k: tl.tensor,
    n_columns: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Add the listed rows to their new clusters, and subtract them from their old ones.

    The grid's second axis chooses which.
    """
    # Under another name, d is not known as a multiple of 16. Neighbouring threads then take
    # neighbouring cells, and four atomics share each transaction.
    d = n_columns
    is_leaving = tl.program_id(1) == 1
    # Either all rows are counted somewhere or none is.
    count = tl.where(is_leaving & (tl.load(sources) < 0), 0, tl.load(n_movers))
    sign = tl.where(is_leaving, -1.0, 1.0).to(tl.float64)
    limb_size, fields = k.to(tl.int64) * copies, tl.arange(0, 4)[None, :]
    for block in range(tl.program_id(0), tl.cdiv(count, ROWS), tl.num_programs(0)):
        places = block * ROWS + tl.arange(0, ROWS)
        is_row = places < count
        rows = tl.load(movers + places, mask=is_row, other=0)
        source = tl.load(sources + places, mask=is_row, other=0)
        cluster = tl.where(is_leaving, source, tl.load(labels + rows))
        weight = tl.load(weights + rows, mask=places < count * is_weighted, other=1.0)
        weight = tl.where(is_row, weight * sign, 0.0)[:, None]
        copy = (places & (copies - 1)).to(tl.int64)[:, None]
        for first in range(0, d, COLUMNS):
            columns = first + tl.arange(0, COLUMNS)
            gaps = load_rows(X, rows, is_row, columns, d)
            gaps -= load_rows(anchors, cluster, is_row, columns, d)
            cells = offsets + (copy * k + cluster[:, None]) * d + columns[None, :]
            _add_limbs(cells, limb_size * d, gaps * weight, rounders + OFFSET, offset_limbs)
        cost = exact_costs(X, rows, anchors, cluster, is_row, d)[:, None]
        terms = tl.where((weight != 0) & (fields < OFFSET), sign, 0.0)
        terms = tl.where(
            fields == SCATTER, cost * weight, tl.where(fields == WEIGHT, weight, terms)
        )
        cells = scalars + (copy * 3 + fields) * k + cluster[:, None]
        _add_limbs(cells, limb_size * 3, terms, rounders + fields, scalar_limbs)


@triton.jit
def _total(
    sums: tl.tensor,
    totals: tl.tensor,
    cells: tl.tensor,
    size: tl.tensor,
    units: tl.tensor,
    limbs: tl.tensor,
    COPIES: tl.constexpr,
) -> None:
    """As `exact_sums.join`. `units` points to the first limb's unit for each cell."""
    total = tl.zeros(cells.shape, tl.float64)
    for limb in range(limbs):
        starts = (tl.arange(0, COPIES).to(tl.int64) + limb * COPIES) * size
        counts = tl.load(sums + starts[:, None] + cells, mask=cells < size, other=0)
        total += tl.sum(counts, 0).to(tl.float64) * tl.load(units + 4 * limb)
    tl.store(totals + cells, total, mask=cells < size)


@triton.jit
def total_sums(
    offsets: tl.tensor,
    offset_limbs: tl.tensor,
    scalars: tl.tensor,
    scalar_limbs: tl.tensor,
    units: tl.tensor,
    n_movers: tl.tensor,
    offset_totals: tl.tensor,
    totals: tl.tensor,
    k: tl.tensor,
    d: tl.tensor,
    CELLS: tl.constexpr,
    COPIES: tl.constexpr,
) -> None:
    """Convert the sums to float64. `totals` takes scatter, weights, members and the rows moved."""
    start = tl.program_id(0).to(tl.int64) * CELLS
    cells = start + tl.arange(0, CELLS)
    _total(offsets, offset_totals, cells, k.to(tl.int64) * d, units + OFFSET, offset_limbs, COPIES)
    if start < 3 * k:
        fields = (cells >= k).to(tl.int32) + (cells >= 2 * k).to(tl.int32)
        _total(scalars, totals, cells, 3 * k, units + fields, scalar_limbs, COPIES)
    if tl.program_id(0) == 0:
        tl.store(totals + 3 * k, tl.load(n_movers).to(tl.float64))
        tl.debug_barrier()
        tl.store(n_movers, 0)
