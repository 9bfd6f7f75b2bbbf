"""The last stage of labelling: float64 decides among a close row's candidates.

`close` holds four int32 a row: the row, the bits of its limit, and its window of centres. The
kernels take a batch of it: at most `capacity` entries, the first of which is number `start`.
`marks` holds one bit for each row of the batch and each centre.
"""

import triton
import triton.language as tl

from .common import exact_costs
from .pack import N_CLOSE
from .scores import gather, score

# Tiles of centres in one task. With few close rows, short tasks spread over the card.
TILES = tl.constexpr(4)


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
    entries = close + places.to(tl.int64) * 4
    tl.store(entries, rows, mask=is_close)
    tl.store(entries + 1, limit.to(tl.int32, bitcast=True), mask=is_close)
    tl.store(entries + 2, low, mask=is_close)
    tl.store(entries + 3, high, mask=is_close)


@triton.jit
def _read_close(
    close: tl.tensor, places: tl.tensor, count: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Places past the end repeat the last entry."""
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
    slots: tl.tensor,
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
    """Score the rows again, and mark the centres within their limits."""
    count = tl.minimum(tl.load(slots + N_CLOSE) - start, capacity)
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
def decide_rows(
    X: tl.tensor,
    centers: tl.tensor,
    order: tl.tensor,
    labels: tl.tensor,
    close: tl.tensor,
    marks: tl.tensor,
    slots: tl.tensor,
    start: tl.tensor,
    capacity: tl.tensor,
    n_words: tl.tensor,
    k: tl.tensor,
    d: tl.tensor,
    ROWS: tl.constexpr,
    WORDS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Each row walks through its marked centres."""
    count = tl.minimum(tl.load(slots + N_CLOSE) - start, capacity)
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
                cost = exact_costs(X, rows, centers, center, place < k, d, COLUMNS)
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
