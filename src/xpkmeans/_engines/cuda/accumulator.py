"""The cluster statistics in fixed point, updated only by the rows that change cluster.

Integer additions commute, so atomics give the same bits in any order, and a row that leaves a
cluster takes out exactly what it put in.
"""

import math
from typing import NamedTuple

import cupy
import triton
import triton.language as tl

from ..._ops.data import Data
from ..._ops.namespace import Array
from ..base import ClusterStats
from . import driver, tiles
from .common import append, load_rows, power_of_two

_LOWEST_EXPONENT = -1022


class Span(NamedTuple):
    """A fixed-point range: values below 2^high, in multiples of 2^low."""

    low: int
    high: int


class FixedPointSums(NamedTuple):
    """Fixed-point sums in an int64 array (problems, limbs, copies, cells).

    Limb i counts in units of 2^(top - (i + 1) * bits). Copies spread atomics over more addresses.
    """

    cells: Array
    top: int
    limbs: int


class CudaAccumulator:
    """Keeps the cluster statistics. Its arrays never move, so a captured graph stays valid."""

    def __init__(self, data: Data, exponents: tuple[int, int], anchors: Array) -> None:
        b, d = data.n_problems, anchors.shape[1]
        n, k = len(data.X) // b, len(anchors) // b
        self._data, self._shape = data, (b, n, d, k)
        self._copies = tiles.sum_copies(b * k, d)
        self._bits = 63 - n.bit_length()  # so that n values cannot overflow a limb
        low, high = exponents
        self._least_anchor, self._most_anchor = 2.0 ** (low - 1), 2.0**high
        # The sums span all that the data can put in them, so one extreme row harms no other.
        precision = 53 if cupy.float64 in (data.dtype, data.X.dtype) else 24
        gaps, weights = Span(low - precision, high + 1), _weight_span(data, precision)
        self._offsets = self._new_sums(Span(gaps.low + weights.low, gaps.high), k * d)
        squares = Span(2 * gaps.low + weights.low, 2 * gaps.high + d.bit_length())
        self._scatter = self._new_sums(squares, k)
        self._members = self._new_sums(Span(0, self._bits), k)
        self._mass = self._new_sums(weights, k)
        if data.weights is None:
            self._mass = self._mass._replace(limbs=0)

        # The cluster that each row is counted in, or -1.
        self.labels = cupy.empty(b * n, dtype=cupy.int32)
        self._movers = cupy.empty(b * n, dtype=cupy.int32)
        self._sources = cupy.empty(b * n, dtype=cupy.int32)
        self._n_movers = cupy.zeros(b, dtype=cupy.int32)
        self._totals = totals = cupy.empty((b, 3 * k + 1), dtype=cupy.float64)
        # The kernel writes totals by problem, and the algorithm takes them by field.
        self._fields = totals[0, :-1] if b == 1 else cupy.empty(3 * b * k, dtype=cupy.float64)
        scatter, mass, members = self._fields.reshape(3, b * k)
        self.stats = ClusterStats(
            cupy.empty((b * k, d), dtype=cupy.float64),
            cupy.empty((b * k, d), dtype=cupy.float64),
            scatter,
            members if data.weights is None else mass,
            members,
            totals[0, -1, ...] if b == 1 else totals[:, -1],
        )
        self.clear(anchors)

    def clear(self, anchors: Array) -> None:
        """Remove every row, and take statistics about points near `anchors` from now on."""
        # Anchors within the data's range of magnitudes keep every gap within the sums' span.
        inside = anchors.clip(-self._most_anchor, self._most_anchor)
        cupy.multiply(inside, cupy.abs(anchors) >= self._least_anchor, out=self.stats.anchors)
        self.labels.fill(-1)
        for sums in (self._offsets, self._scatter, self._mass, self._members):
            sums.cells.fill(0)

    def update(self, labels: Array) -> ClusterStats:
        """The statistics under `labels`. Only rows whose label has changed are read."""
        data, stats, (b, n, d, k) = self._data, self.stats, self._shape
        moves = (self._movers, self._sources, self._n_movers)
        all_sums = (*self._offsets, *self._scatter, *self._mass, self._members.cells)
        driver.launch(
            list_moves, driver.covering(n, tiles.PER_ROW, b), tiles.PER_ROW,
            labels, self.labels, *moves, n,
        )  # fmt: skip
        tile = tiles.accumulating(d)
        weights = self._totals if data.weights is None else data.weights
        driver.launch(
            apply_moves, (driver.looping(n, tile, b)[0], 2, b), tile,
            data.X, weights, stats.anchors, labels, *moves, *all_sums,
            self._bits, self._copies, k, d,
        )  # fmt: skip
        tile = tiles.totalling(self._copies)
        driver.launch(
            total_sums, (-(-k * d // tile["CELLS"]), 1, b), tile,
            *all_sums, self._n_movers, stats.offsets, self._totals, self._bits, k, d,
        )  # fmt: skip
        if b > 1:
            by_problem = self._totals[:, :-1].reshape(b, 3, k)
            self._fields.reshape(3, b, k)[...] = by_problem.swapaxes(0, 1)
        return stats

    def _new_sums(self, span: Span, size: int) -> FixedPointSums:
        low = max(span.low, _LOWEST_EXPONENT)
        limbs = max(math.ceil((span.high - low) / self._bits), 1)
        # The first limb starts at the top, where most values are, unless the last would underflow.
        top = max(span.high, _LOWEST_EXPONENT + limbs * self._bits)
        shape = self._data.n_problems, limbs, self._copies, size
        return FixedPointSums(cupy.empty(shape, dtype=cupy.int64), top, limbs)


def _weight_span(data: Data, precision: int) -> Span:
    if data.weights is None:
        return Span(0, 1)
    least = float(cupy.where(data.weights > 0, data.weights, 1.0).min())
    return Span(math.frexp(least)[1] - precision - 8, 1)


@triton.jit
def _add_fixed_point(
    cells: tl.tensor,
    limb_size: tl.tensor,
    values: tl.tensor,
    top: tl.tensor,
    limbs: tl.tensor,
    bits: tl.tensor,
) -> None:
    """Split `values` into limbs, and add those atomically."""
    for limb in range(limbs):
        exponent = top - bits * (limb + 1)
        units = (values * power_of_two(-exponent)).to(tl.int64)
        # A value spans few limbs, and most float32 values fit the first alone.
        tl.atomic_add(cells + limb * limb_size, units, mask=units != 0, sem="relaxed")
        values -= units.to(tl.float64) * power_of_two(exponent)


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
    anchors: tl.tensor,
    labels: tl.tensor,
    movers: tl.tensor,
    sources: tl.tensor,
    n_movers: tl.tensor,
    offsets: tl.tensor,
    offsets_top: tl.tensor,
    offsets_limbs: tl.tensor,
    scatter: tl.tensor,
    scatter_top: tl.tensor,
    scatter_limbs: tl.tensor,
    mass: tl.tensor,
    mass_top: tl.tensor,
    mass_limbs: tl.tensor,
    members: tl.tensor,
    bits: tl.tensor,
    copies: tl.tensor,
    k: tl.tensor,
    n_columns: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Add the listed rows to their new clusters, and subtract them from their old ones.

    The grid's second axis chooses which. Without weights, `mass` has no limbs.
    """
    # Under another name, d is not known as a multiple of 16. Neighbouring threads then take
    # neighbouring cells, and four atomics share each transaction.
    d = n_columns
    is_leaving = tl.program_id(1) == 1
    # Either all rows are counted somewhere or none is.
    count = tl.where(is_leaving & (tl.load(sources) < 0), 0, tl.load(n_movers))
    n_weighted = tl.where(mass_limbs > 0, count, 0)
    sign = tl.where(is_leaving, -1, 1)
    limb_size = k.to(tl.int64) * copies
    for block in range(tl.program_id(0), tl.cdiv(count, ROWS), tl.num_programs(0)):
        places = block * ROWS + tl.arange(0, ROWS)
        is_row = places < count
        rows = tl.load(movers + places, mask=is_row, other=0)
        source = tl.load(sources + places, mask=is_row, other=0)
        cluster = tl.where(is_leaving, source, tl.load(labels + rows))
        weight = tl.load(weights + rows, mask=places < n_weighted, other=1.0)
        weight = tl.where(is_row, weight * sign, 0.0)
        cell = ((places & (copies - 1)) * k + cluster).to(tl.int64)
        squares = tl.zeros((ROWS, COLUMNS), tl.float64)
        for first in range(0, d, COLUMNS):
            columns = first + tl.arange(0, COLUMNS)
            gaps = load_rows(X, rows, is_row, columns, d)
            gaps -= load_rows(anchors, cluster, is_row, columns, d)
            squares += gaps * gaps
            cells = offsets + cell[:, None] * d + columns[None, :]
            _add_fixed_point(
                cells, limb_size * d, gaps * weight[:, None], offsets_top, offsets_limbs, bits
            )
        cost = tl.sum(squares, 1) * weight
        _add_fixed_point(scatter + cell, limb_size, cost, scatter_top, scatter_limbs, bits)
        _add_fixed_point(mass + cell, limb_size, weight, mass_top, mass_limbs, bits)
        tl.atomic_add(members + cell, sign.to(tl.int64), mask=weight != 0, sem="relaxed")


@triton.jit
def _total(
    sums: tl.tensor,
    totals: tl.tensor,
    size: tl.tensor,
    top: tl.tensor,
    limbs: tl.tensor,
    bits: tl.tensor,
    CELLS: tl.constexpr,
    COPIES: tl.constexpr,
) -> None:
    start = tl.program_id(0).to(tl.int64) * CELLS
    if start < size:
        cells = start + tl.arange(0, CELLS)
        total = tl.zeros((CELLS,), tl.float64)
        for limb in range(limbs):
            starts = (tl.arange(0, COPIES).to(tl.int64) + limb * COPIES) * size
            units = tl.load(sums + starts[:, None] + cells, mask=cells < size, other=0)
            total += tl.sum(units, 0).to(tl.float64) * power_of_two(top - bits * (limb + 1))
        tl.store(totals + cells, total, mask=cells < size)


@triton.jit
def total_sums(
    offsets: tl.tensor,
    offsets_top: tl.tensor,
    offsets_limbs: tl.tensor,
    scatter: tl.tensor,
    scatter_top: tl.tensor,
    scatter_limbs: tl.tensor,
    mass: tl.tensor,
    mass_top: tl.tensor,
    mass_limbs: tl.tensor,
    members: tl.tensor,
    n_movers: tl.tensor,
    offset_totals: tl.tensor,
    totals: tl.tensor,
    bits: tl.tensor,
    k: tl.tensor,
    d: tl.tensor,
    CELLS: tl.constexpr,
    COPIES: tl.constexpr,
) -> None:
    """Convert the sums to float64. `totals` takes scatter, mass, members and the rows moved."""
    size = k.to(tl.int64) * d
    _total(offsets, offset_totals, size, offsets_top, offsets_limbs, bits, CELLS, COPIES)
    _total(scatter, totals, k, scatter_top, scatter_limbs, bits, CELLS, COPIES)
    _total(mass, totals + k, k, mass_top, mass_limbs, bits, CELLS, COPIES)
    _total(members, totals + 2 * k, k, bits, 1, bits, CELLS, COPIES)
    if tl.program_id(0) == 0:
        tl.store(totals + 3 * k, tl.load(n_movers).to(tl.float64))
        tl.debug_barrier()
        tl.store(n_movers, 0)
