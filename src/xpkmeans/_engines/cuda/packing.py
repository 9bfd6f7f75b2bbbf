"""Rows and centres as the filter reads them: centred, scaled and rounded to float16."""

from dataclasses import replace

import cupy
import triton
import triton.language as tl

from ..._ops.data import Data
from ..._ops.namespace import Array
from ..._ops.pairwise import median, sample_rows
from . import driver, tiles
from .common import exact_costs, load_rows, power_of_two

# The block shape of `find_scale`, whose result affects speed but never labels.
SAMPLE_ROWS = tl.constexpr(64)
SAMPLE_COLUMNS = tl.constexpr(32)
# A typical row's largest value is scaled to about 2^2. That leaves float16 room for rows 2^12
# times larger, and full precision for values 2^16 times smaller.
TYPICAL_EXPONENT = tl.constexpr(2)
# Scaled further, the filter would tell apart distances whose squares are 0 in float64.
MOST_POWER = tl.constexpr(490)

# Values are clamped to here, so that twice a value still fits float16.
EDGE = tl.constexpr(2.0**14)
# The squared norm of the centres that pad the last tile. No score of a real centre comes near.
NEVER = tl.constexpr(2.0**100)
ROUND_UP = tl.constexpr(1 + 2.0**-20)

# The places in `counters`, the int32 array that each pass clears and fills. Non-negative floats
# are ordered like their bits, so an integer maximum serves them too.
N_ACTIVE = tl.constexpr(0)
N_CLOSE = tl.constexpr(1)
MAX_NORM = tl.constexpr(2)
MAX_ERROR = tl.constexpr(3)
MAX_DRIFT = tl.constexpr(4)
N_COUNTERS = 5


class PackedRows:
    """The float16 copy of X that the filter reads. Each stacked problem has its own scale."""

    def __init__(self, data: Data) -> None:
        self.X, self.n_problems = data.X, data.n_problems
        b, d = self.n_problems, self.X.shape[1]
        self.n = n = len(self.X) // b
        self.width = tiles.packed_width(d)
        self.origin, self.scale = cupy.empty(b * d, cupy.float64), cupy.empty(b, cupy.float64)
        sample = sample_rows(replace(data, X=self.X.reshape(b, n, d).swapaxes(0, 1)))
        driver.launch(
            find_scale, (1, 1, b), tiles.SCALING,
            cupy.ascontiguousarray(sample.swapaxes(0, 1)),
            cupy.ascontiguousarray(median(data, sample)), self.origin, self.scale, len(sample), d,
        )  # fmt: skip
        self.halves = cupy.empty((b * n, self.width), dtype=cupy.float16)
        self.norms = cupy.empty(b * n, dtype=cupy.float32)
        self.errors = cupy.empty(b * n, dtype=cupy.float32)
        extremes = cupy.zeros((b, 2), dtype=cupy.int64)
        tile = tiles.packing(d)
        driver.launch(
            pack_rows, driver.covering(n, tile, b), tile,
            self.X, self.origin, self.scale, self.halves, self.norms, self.errors, extremes,
            n, d, self.width,
        )  # fmt: skip
        self._extremes = extremes

    def magnitudes(self) -> Array:
        """As `Engine.magnitudes`."""
        peak_bits, depths = self._extremes.T
        return cupy.stack((peak_bits, (0x7FF - depths) << 52)).view(cupy.float64)


@triton.jit
def find_scale(
    sample: tl.tensor,
    middle: tl.tensor,
    origin: tl.tensor,
    scale: tl.tensor,
    n: tl.tensor,
    d: tl.tensor,
) -> None:
    """Set `scale` to a power of two by the sample's spread, and `origin` near `middle`."""
    rows = tl.arange(0, SAMPLE_ROWS)
    sizes = tl.zeros((SAMPLE_ROWS,), tl.float64)
    for first in range(0, d, SAMPLE_COLUMNS):
        columns = first + tl.arange(0, SAMPLE_COLUMNS)
        gaps = load_rows(sample, rows, rows < n, columns, d)
        gaps -= load_rows(middle, rows * 0, rows < n, columns, d)
        sizes = tl.maximum(sizes, tl.max(tl.abs(gaps), 1))
    # The median exponent, among rows that are not copies of the middle.
    exponents = (sizes.to(tl.int64, bitcast=True) >> 52).to(tl.int32)
    n_at_least = tl.sum((exponents[None, :] >= exponents[:, None]).to(tl.int32), 1)
    n_sized = tl.sum((exponents > 0).to(tl.int32), 0)
    typical = tl.max(tl.where(2 * n_at_least >= n_sized, exponents, 0), 0)
    power = tl.where(n_sized > 0, TYPICAL_EXPONENT + 1022 - typical, 0)
    factor = power_of_two(tl.minimum(tl.maximum(power, -1000), MOST_POWER))
    tl.store(scale, factor)
    # On a coarse grid, the origin can be taken from most 8- and 16-bit values without rounding.
    for first in range(0, d, SAMPLE_COLUMNS):
        columns = first + tl.arange(0, SAMPLE_COLUMNS)
        exact = tl.load(middle + columns, mask=columns < d)
        coarse = tl.floor(exact * factor + 0.5) / factor
        is_near = tl.abs(coarse - exact) * factor <= 1  # not if the product overflowed
        tl.store(origin + columns, tl.where(is_near, coarse, exact), mask=columns < d)


@triton.jit
def _pack(
    table: tl.tensor,
    rows: tl.tensor,
    is_row: tl.tensor,
    places: tl.tensor,
    is_place: tl.tensor,
    origin: tl.tensor,
    scale: tl.tensor,
    halves: tl.tensor,
    d: tl.tensor,
    width: tl.tensor,
    FACTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Store FACTOR times the rounded rows at `places`.

    Return their squared norms, the lengths of their rounding errors, and the bits of the largest
    and the smallest magnitudes.
    """
    norms = tl.zeros((rows.shape[0], COLUMNS), tl.float64)
    errors = tl.zeros((rows.shape[0], COLUMNS), tl.float32)
    largest = tl.zeros((rows.shape[0], COLUMNS), tl.int64)
    smallest = tl.full((rows.shape[0], COLUMNS), 0x7FF00000, tl.int32)
    for first in range(0, width, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        values = load_rows(table, rows, is_row, columns, d)
        bits = tl.abs(values).to(tl.int64, bitcast=True)
        largest = tl.maximum(largest, bits)
        smallest = tl.where(bits != 0, tl.minimum(smallest, (bits >> 32).to(tl.int32)), smallest)
        middle = tl.load(origin + columns, mask=columns < d, other=0.0)
        values = tl.where(is_row[:, None], (values - middle[None, :]) * tl.load(scale), 0.0)
        single = values.to(tl.float32)
        is_inside = tl.abs(single) <= EDGE
        single = tl.where(is_inside, single, tl.where(single > 0, EDGE, -EDGE))
        rounded = single.to(tl.float16).to(tl.float32)
        cells = halves + places.to(tl.int64)[:, None] * width + columns[None, :]
        is_cell = is_place[:, None] & (columns < width)[None, :]
        tl.store(cells, (rounded * FACTOR).to(tl.float16), mask=is_cell)
        norms += (rounded * rounded).to(tl.float64)
        errors += (single - rounded) * (single - rounded)
    norm = tl.sum(norms, 1).to(tl.float32)
    # The second term is for the rounding to float32 on the way, the third for underflow.
    error = tl.sqrt(tl.sum(errors, 1) * (1 + (d + 8) * 2.0**-23)) + tl.sqrt(norm) * 2.0**-23
    return norm, error + 2.0**-40, largest, smallest


@triton.jit
def pack_rows(
    X: tl.tensor,
    origin: tl.tensor,
    scale: tl.tensor,
    halves: tl.tensor,
    norms: tl.tensor,
    errors: tl.tensor,
    extremes: tl.tensor,
    n: tl.tensor,
    d: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Pack X, and measure its range.

    `extremes`, zeroed, receives the bits of the largest magnitude, and how far the exponent of the
    smallest that is not 0 lies below that of infinity.
    """
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    is_row = rows < n
    norm, error, largest, smallest = _pack(
        X, rows, is_row, rows, is_row, origin, scale, halves, d, width, 1.0, COLUMNS
    )
    tl.store(norms + rows, norm, mask=is_row)
    tl.store(errors + rows, error, mask=is_row)
    peak = tl.max(tl.max(largest, 1), 0)
    depth = (0x7FF - (tl.min(tl.min(smallest, 1), 0) >> 20)).to(tl.int64)
    # Most programs set no record, and a read is cheaper than a queue of atomics on one address.
    tl.atomic_max(extremes, peak, mask=peak > tl.load(extremes), sem="relaxed")
    tl.atomic_max(extremes + 1, depth, mask=depth > tl.load(extremes + 1), sem="relaxed")


@triton.jit
def _record_max(slot: tl.tensor, values: tl.tensor) -> None:
    tl.atomic_max(slot, tl.max(values, 0).to(tl.int32, bitcast=True), sem="relaxed")


@triton.jit
def pack_centers(
    centers: tl.tensor,
    previous: tl.tensor,
    order: tl.tensor,
    origin: tl.tensor,
    scale: tl.tensor,
    halves: tl.tensor,
    norms: tl.tensor,
    drifts: tl.tensor,
    counters: tl.tensor,
    k: tl.tensor,
    padded_k: tl.tensor,
    d: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Pack -2 times the centres, in `order`. Measure their drifts from `previous`; update it."""
    places = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    is_row, is_place = places < k, places < padded_k
    rows = tl.load(order + places, mask=is_row, other=0)
    norm, error, _, _ = _pack(
        centers, rows, is_row, places, is_place, origin, scale, halves, d, width, -2.0, COLUMNS
    )
    tl.store(norms + places, tl.where(is_row, norm, NEVER), mask=is_place)
    drift = tl.sqrt(exact_costs(centers, rows, previous, rows, is_row, d))
    drift = (drift * tl.load(scale)).to(tl.float32) * ROUND_UP + 2.0**-40
    tl.store(drifts + rows, drift, mask=is_row)
    tl.debug_barrier()  # other threads may still be reading `previous`
    for first in range(0, d, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        cells = rows.to(tl.int64)[:, None] * d + columns[None, :]
        is_cell = is_row[:, None] & (columns < d)[None, :]
        tl.store(previous + cells, tl.load(centers + cells, mask=is_cell), mask=is_cell)
    _record_max(counters + MAX_NORM, norm)
    _record_max(counters + MAX_ERROR, error)
    _record_max(counters + MAX_DRIFT, drift)
