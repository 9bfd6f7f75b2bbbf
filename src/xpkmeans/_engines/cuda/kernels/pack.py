"""Rows and centres as the filter reads them: centred, scaled and rounded to float16."""

import triton
import triton.language as tl

from .common import exact_costs, load_rows

# Values are clamped to here, so that twice a value still fits float16.
EDGE = tl.constexpr(2.0**14)
# The squared norm of the centres that pad the last tile. No score of a real centre comes near.
NEVER = tl.constexpr(2.0**100)
ROUND_UP = tl.constexpr(1 + 2.0**-20)

# Slots of the int32 array that one labelling pass clears and fills. Non-negative floats are
# ordered like their bits, so an integer maximum serves them too.
N_ACTIVE = tl.constexpr(0)
N_CLOSE = tl.constexpr(1)
MAX_NORM = tl.constexpr(2)
MAX_ERROR = tl.constexpr(3)
MAX_DRIFT = tl.constexpr(4)
N_SLOTS = 5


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
    """`extremes`, zeroed, receives the bits of the largest magnitude in X, and how far the
    exponent of the smallest that is not 0 lies below that of infinity."""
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
    slots: tl.tensor,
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
    drift = tl.sqrt(exact_costs(centers, rows, previous, rows, is_row, d, COLUMNS))
    drift = (drift * tl.load(scale)).to(tl.float32) * ROUND_UP + 2.0**-40
    tl.store(drifts + rows, drift, mask=is_row)
    tl.debug_barrier()  # other threads may still be reading `previous`
    for first in range(0, d, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        cells = rows.to(tl.int64)[:, None] * d + columns[None, :]
        is_cell = is_row[:, None] & (columns < d)[None, :]
        tl.store(previous + cells, tl.load(centers + cells, mask=is_cell), mask=is_cell)
    _record_max(slots + MAX_NORM, norm)
    _record_max(slots + MAX_ERROR, error)
    _record_max(slots + MAX_DRIFT, drift)
