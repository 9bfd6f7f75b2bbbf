"""The filter on tensor cores, its error bound, and the recheck in float64.

`filter_rows` finds each active row's two lowest scores, and lists the rows for which they are too
close to call. `mark_candidates` and `recheck_rows` decide those. docs/cuda-engine.md derives the
bound.
"""

import triton
import triton.language as tl

from .common import append, exact_costs
from .packing import EDGE, MAX_ERROR, MAX_NORM, N_ACTIVE, N_CLOSE, NEVER

HALF = tl.constexpr(2.0**-11)  # the relative error of rounding to float16
# Covers the place in the low 6 bits of two scores, the arithmetic here, and float64's own ties.
KEY_ERROR = tl.constexpr(1.25 * 2.0**-16)

LAST = tl.constexpr(0x7FFFFFFF)
LANES = tl.constexpr(64)

# Tiles of centres in one task. With few close rows, short tasks spread over the card.
TILES = tl.constexpr(4)


@triton.jit
def gather(
    halves: tl.tensor, norms: tl.tensor, rows: tl.tensor, width: tl.tensor, DEPTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A block of rows: the addresses and values of its first DEPTH columns, and its norms."""
    cells = halves + rows.to(tl.int64)[:, None] * width + tl.arange(0, DEPTH)[None, :]
    return cells, tl.load(cells), tl.load(norms + rows)


@triton.jit
def score(
    block: tl.tuple,
    center_halves: tl.tensor,
    center_norms: tl.tensor,
    first: tl.tensor,
    width: tl.tensor,
    CENTERS: tl.constexpr,
    STREAM: tl.constexpr,
) -> tl.tensor:
    """Squared distances from a block to a tile of centres. Rows too wide to keep are streamed."""
    row_cells, resident, row_norm = block
    tile = tl.arange(0, CENTERS)
    cells = center_halves + width.to(tl.int64) * first
    cells += tile[None, :] * width + tl.arange(0, resident.shape[1])[:, None]
    if STREAM:
        scores = tl.zeros((resident.shape[0], CENTERS), tl.float32)
        for column in range(0, width, resident.shape[1]):
            scores = tl.dot(tl.load(row_cells + column), tl.load(cells + column), scores)
        scores += row_norm[:, None] + tl.load(center_norms + first + tile)[None, :]
    else:
        norms = row_norm[:, None] + tl.load(center_norms + first + tile)[None, :]
        scores = tl.dot(resident, tl.load(cells), norms)
    return scores


@triton.jit
def score_bounds(
    best: tl.tensor,
    second: tl.tensor,
    row_norm: tl.tensor,
    row_error: tl.tensor,
    max_norm: tl.tensor,
    max_error: tl.tensor,
    d: tl.tensor,
    STREAM: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """From a row's two lowest scores, return (limit, upper, lower).

    No centre that scores above `limit` can be the nearest. `upper` bounds the distance to the best
    centre, and `lower` that to any other.
    """
    product = (d + 4) * 2.0**-23  # tensor cores truncate where they add
    total = product + 2.0**-21  # with the rounding of the norms, and of their addition
    subnormal = tl.sqrt(d.to(tl.float32)) * 2.0**-14
    length = tl.sqrt(row_norm) + subnormal
    sum_error = 3 * total * length * length

    # Rounding moved the row, and a centre at distance r, by at most `shift` + HALF * r together.
    shift = row_error + HALF * length
    upper = (
        tl.sqrt((best * (1 + KEY_ERROR) + sum_error) * (1 / (1 - 3 * total))) * (1 + 1.01 * HALF)
        + shift
    )
    lower = tl.sqrt(tl.maximum(second * (1 - KEY_ERROR) - sum_error, 0.0) * (1 / (1 + 3 * total)))
    lower = lower * (1 - 1.01 * HALF) - shift

    # A rival is no farther than the best, which bounds its distance, length and rounding error.
    reach = (upper + shift) * (1 + 1.01 * HALF)
    rival_length = tl.minimum(tl.sqrt(max_norm) + subnormal, length + reach)
    rival_error = tl.minimum(max_error, 1.01 * HALF * rival_length)
    # The row's own rounding shifts all scores alike, but for its product with the centre.
    error = 2 * (row_error * tl.minimum(rival_length, reach) + rival_error * reach)
    error += (row_error + rival_error) * (row_error + rival_error)
    norms = length * length + rival_length * rival_length
    # Streamed products are summed from 0; resident ones on top of the norms.
    largest_sum = 2 * length * rival_length if STREAM else norms + reach * reach
    error += product * largest_sum + 2.0**-21 * norms

    # If the row or a rival may have been clamped, its scores prove nothing.
    is_sound = tl.maximum(length, rival_length) < 0.99 * EDGE
    limit = tl.where(is_sound, (best + 2 * error) * (1 + KEY_ERROR), NEVER / 2)
    return limit, tl.where(is_sound, upper, float("inf")), lower


@triton.jit
def _two_lowest(bits: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """For each row: the place of the lowest, and the two lowest with their low bits overwritten.

    Scores are compared by their bits. That misorders negative ones, and keys drop their sign, but
    those lie within the rounding bound of 0 either way.
    """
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
    counters: tl.tensor,
    is_idle: tl.tensor,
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
    n_active = tl.where(tl.load(is_idle) != 0, 0, tl.load(counters + N_ACTIVE))
    max_norm = tl.load(counters + MAX_NORM).to(tl.float32, bitcast=True)
    max_error = tl.load(counters + MAX_ERROR).to(tl.float32, bitcast=True)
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
        limit, upper, lower = score_bounds(
            best, second, block[2], row_error, max_norm, max_error, d, STREAM
        )
        is_close = is_row & (second <= limit)
        if WINDOWED:
            label = tl.load(order + label, mask=label < k, other=0)
            tl.store(bounds + rows, upper, mask=is_row)
        else:
            tl.store(bounds + rows, tl.where(is_close, 0.0, lower - upper), mask=is_row)
        tl.store(labels + rows, label, mask=is_row)
        list_close(close, append(counters + N_CLOSE, is_close), is_close, rows, limit, low, high)


@triton.jit
def list_close(
    close: tl.tensor,
    places: tl.tensor,
    is_close: tl.tensor,
    rows: tl.tensor,
    limit: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
) -> None:
    """Write four int32 for each close row: the row, its limit's bits, and its window of centres."""
    entries = close + places.to(tl.int64) * 4
    tl.store(entries, rows, mask=is_close)
    tl.store(entries + 1, limit.to(tl.int32, bitcast=True), mask=is_close)
    tl.store(entries + 2, low, mask=is_close)
    tl.store(entries + 3, high, mask=is_close)


@triton.jit
def _read_close(
    close: tl.tensor, places: tl.tensor, count: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The entries that `list_close` wrote. Places past the end repeat the last."""
    entries = close + tl.minimum(places, count - 1).to(tl.int64) * 4
    limit = tl.load(entries + 1).to(tl.float32, bitcast=True)
    return tl.load(entries), limit, tl.load(entries + 2), tl.load(entries + 3)


@triton.jit
def mark_candidates(
    halves: tl.tensor,
    norms: tl.tensor,
    center_halves: tl.tensor,
    center_norms: tl.tensor,
    close: tl.tensor,
    marks: tl.tensor,
    counters: tl.tensor,
    start: tl.tensor,
    capacity: tl.tensor,
    n_words: tl.tensor,
    k: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
    DEPTH: tl.constexpr,
    STREAM: tl.constexpr,
) -> None:
    """Score close rows again, and set a bit in `marks` for each centre within a row's limit.

    It takes a batch of `close`: at most `capacity` entries, the first of which is number `start`.
    """
    count = tl.minimum(tl.load(counters + N_CLOSE) - start, capacity)
    span: tl.constexpr = CENTERS if STREAM else CENTERS * TILES
    n_spans = tl.cdiv(k, span)
    for task in range(tl.program_id(0), tl.cdiv(count, ROWS) * n_spans, tl.num_programs(0)):
        places = task // n_spans * ROWS + tl.arange(0, ROWS)
        rows, limit, low, high = _read_close(close, places, count)
        base = task % n_spans * span
        begin = tl.maximum(base, tl.min(low, 0) // CENTERS * CENTERS)
        end = tl.minimum(base + span, tl.max(high, 0))
        if begin < end:
            block = gather(halves, norms, rows, width, DEPTH)
            cells = marks + places.to(tl.int64)[:, None] * n_words + tl.arange(0, CENTERS // 32)
            for first in range(begin, end, CENTERS):
                scores = score(block, center_halves, center_norms, first, width, CENTERS, STREAM)
                bits = tl.where(scores <= limit[:, None], 1 << (tl.arange(0, CENTERS) % 32), 0)
                words = tl.sum(tl.reshape(bits, (ROWS, CENTERS // 32, 32)), 2)
                tl.store(cells + first // 32, words, mask=(places < count)[:, None])


@triton.jit
def recheck_rows(
    X: tl.tensor,
    centers: tl.tensor,
    order: tl.tensor,
    labels: tl.tensor,
    close: tl.tensor,
    marks: tl.tensor,
    counters: tl.tensor,
    start: tl.tensor,
    capacity: tl.tensor,
    n_words: tl.tensor,
    k: tl.tensor,
    d: tl.tensor,
    ROWS: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    """Label each row of the batch with the nearest of its marked centres, by float64 distances."""
    count = tl.minimum(tl.load(counters + N_CLOSE) - start, capacity)
    word_index = tl.arange(0, WORDS)[None, :]
    for index in range(tl.program_id(0), tl.cdiv(count, ROWS), tl.num_programs(0)):
        places = index * ROWS + tl.arange(0, ROWS)
        is_row = places < count
        rows, _, low, high = _read_close(close, places, count)
        label = tl.zeros((ROWS,), tl.int32)
        lowest = tl.full((ROWS,), float("inf"), tl.float64)
        for base in range(tl.min(low, 0), tl.max(high, 0), WORDS * 32):
            firsts = base + word_index * 32
            cells = marks + places.to(tl.int64)[:, None] * n_words + firsts // 32
            is_marked = is_row[:, None] & (firsts >= low[:, None]) & (firsts < high[:, None])
            words = tl.load(cells, mask=is_marked, other=0)
            place = _first_marked(words, firsts, k)
            while tl.min(place, 0) < k:
                center = tl.load(order + place, mask=place < k, other=0)
                cost = exact_costs(X, rows, centers, center, place < k, d)
                is_nearer = (place < k) & ((cost < lowest) | ((cost == lowest) & (center < label)))
                label = tl.where(is_nearer, center, label)
                lowest = tl.where(is_nearer, cost, lowest)
                words = tl.where(firsts == (place & -32)[:, None], words & (words - 1), words)
                place = _first_marked(words, firsts, k)
        tl.store(labels + rows, label, mask=is_row)


@triton.jit
def _first_marked(words: tl.tensor, firsts: tl.tensor, k: tl.tensor) -> tl.tensor:
    """The lowest place whose bit is set, or k."""
    # As a float, the lowest set bit has its position as its exponent.
    exponents = (words & -words).to(tl.float32).to(tl.int32, bitcast=True) >> 23
    return tl.min(tl.where(words != 0, firsts + (exponents & 0xFF) - 127, k), 1)
