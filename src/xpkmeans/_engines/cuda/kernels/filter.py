"""The second stage of labelling: each active row's two lowest scores.

Scores are compared by their bits. That misorders negative ones, and keys drop their sign, but
those lie within the rounding bound of 0 either way.
"""

import triton
import triton.language as tl

from .common import append
from .pack import MAX_ERROR, MAX_NORM, N_ACTIVE, N_CLOSE
from .recheck import list_close
from .rounding import judge
from .scores import gather, score

LAST = tl.constexpr(0x7FFFFFFF)
LANES = tl.constexpr(64)


@triton.jit
def _two_lowest(bits: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Along the rows: the place of the lowest, and the two lowest with blurred low bits."""
    last_place: tl.constexpr = bits.shape[1] - 1
    # With the place in its low bits, one minimum finds both.
    keys = (bits & (LAST - last_place)) | tl.arange(0, bits.shape[1])[None, :]
    lowest = tl.min(keys, 1)
    # Unsigned, the lowest key wraps round to the top, which leaves the next one as the minimum.
    above = tl.min((keys + (~lowest)[:, None]).to(tl.uint32, bitcast=True), 1)
    return lowest & last_place, lowest, above.to(tl.int32, bitcast=True) - ~lowest


@triton.jit
def _search(
    block: tl.tuple,
    center_halves: tl.tensor,
    center_norms: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
    STREAM: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """`_two_lowest` over a window of centres, at the price of two plain minima a score.

    Centre j is in lane j % LANES, and in a cell with others of its group j // LANES. No two
    centres share both lane and cell. So the best lane and cell name the best centre, and the
    runner-up is the lower of the second-best lane and the second-best cell.
    """
    groups: tl.constexpr = CENTERS // LANES
    lanes = tl.full((ROWS, LANES), LAST, tl.int32)
    best = tl.full((ROWS, groups, 4), LAST, tl.int32)
    second = tl.full((ROWS, groups, 4), LAST, tl.int32)
    best_first = tl.zeros((ROWS, groups, 4), tl.int32)
    for first in range(low, high, CENTERS):
        bits = score(block, center_halves, center_norms, first, width, CENTERS, STREAM)
        bits = bits.to(tl.int32, bitcast=True)
        lanes = tl.minimum(lanes, tl.min(tl.reshape(bits, (ROWS, groups, LANES)), 1))
        # A cell is what one thread holds of a group, so its minimum needs no shuffles.
        cells = tl.min(tl.min(tl.reshape(bits, (ROWS, groups, LANES // 8, 4, 2)), 2), 3)
        second = tl.minimum(second, tl.maximum(best, cells))
        best_first = tl.where(cells < best, first, best_first)
        best = tl.minimum(best, cells)

    lane, lowest, second_lane = _two_lowest(lanes)
    cell, _, second_cell = _two_lowest(tl.reshape(best, (ROWS, groups * 4)))
    second_cell = tl.minimum(second_cell, tl.min(tl.reshape(second, (ROWS, groups * 4)), 1))
    is_cell = tl.arange(0, groups * 4)[None, :] == cell[:, None]
    start = tl.sum(tl.where(is_cell, tl.reshape(best_first, (ROWS, groups * 4)), 0), 1)
    return start + cell // 4 * LANES + lane, lowest, tl.minimum(second_lane, second_cell)


@triton.jit
def filter_rows(
    halves: tl.tensor,
    norms: tl.tensor,
    errors: tl.tensor,
    center_halves: tl.tensor,
    center_norms: tl.tensor,
    active: tl.tensor,
    order: tl.tensor,
    windows: tl.tensor,
    bounds: tl.tensor,
    labels: tl.tensor,
    close: tl.tensor,
    slots: tl.tensor,
    k: tl.tensor,
    d: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
    ONE_TILE: tl.constexpr,
    WINDOWED: tl.constexpr,
    DEPTH: tl.constexpr,
    STREAM: tl.constexpr,
) -> None:
    """Label the active rows by their lowest score. List those whose second lowest is close."""
    n_active = tl.load(slots + N_ACTIVE)
    max_norm = tl.load(slots + MAX_NORM).to(tl.float32, bitcast=True)
    max_error = tl.load(slots + MAX_ERROR).to(tl.float32, bitcast=True)
    for index in range(tl.program_id(0), tl.cdiv(n_active, ROWS), tl.num_programs(0)):
        places = index * ROWS + tl.arange(0, ROWS)
        is_row = places < n_active
        rows = tl.load(active + places, mask=is_row, other=0)
        block = gather(halves, norms, rows, width, DEPTH)
        row_error = tl.load(errors + rows)
        if WINDOWED:
            low = tl.load(windows + 2 * index) // CENTERS * CENTERS
            high = tl.load(windows + 2 * index + 1)
        else:
            low, high = k * 0, k
        if ONE_TILE:
            scores = score(block, center_halves, center_norms, 0, width, CENTERS, STREAM)
            label, best, second = _two_lowest(scores.to(tl.int32, bitcast=True))
        else:
            label, best, second = _search(
                block, center_halves, center_norms, low, high, width, ROWS, CENTERS, STREAM
            )
        best = best.to(tl.float32, bitcast=True)
        second = tl.maximum(second, 0).to(tl.float32, bitcast=True)
        limit, upper, lower = judge(
            best, second, block[2], row_error, max_norm, max_error, d, STREAM
        )
        is_close = is_row & (second <= limit)
        if WINDOWED:
            label = tl.load(order + label, mask=label < k, other=0)
            tl.store(bounds + rows, upper, mask=is_row)
        else:
            tl.store(bounds + rows, tl.where(is_close, 0.0, lower - upper), mask=is_row)
        tl.store(labels + rows, label, mask=is_row)
        list_close(close, append(slots + N_CLOSE, is_close), is_close, rows, limit, low, high)
