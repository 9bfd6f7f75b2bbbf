"""The last stage of labelling: float64 decides among a close row's candidates.

Both kernels take a batch of the close rows: at most `capacity`, from `start` on. `marks` holds
one bit for each row of the batch and each centre.
"""

import triton
import triton.language as tl

from .common import exact_costs
from .pack import N_CLOSE
from .scores import gather, score

# Tiles of centres in one task. With few close rows, short tasks spread over the card.
TILES = tl.constexpr(4)


@triton.jit
def mark_candidates(
    halves: tl.tensor,
    norms: tl.tensor,
    center_halves: tl.tensor,
    center_norms: tl.tensor,
    limits: tl.tensor,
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
        is_row = places < count
        rows = tl.load(close + start + places, mask=is_row, other=0)
        limit = tl.load(limits + start + places, mask=is_row, other=0.0)
        block = gather(halves, norms, rows, width, DEPTH)
        cells = marks + places.to(tl.int64)[:, None] * n_words + tl.arange(0, CENTERS // 32)
        base = task % n_spans * span
        for first in range(base, tl.minimum(base + span, k), CENTERS):
            scores = score(block, center_halves, center_norms, first, width, CENTERS, STREAM)
            bits = tl.where(scores <= limit[:, None], 1 << (tl.arange(0, CENTERS) % 32), 0)
            words = tl.sum(tl.reshape(bits, (ROWS, CENTERS // 32, 32)), 2)
            tl.store(cells + first // 32, words, mask=is_row[:, None])


@triton.jit
def decide_rows(
    X: tl.tensor,
    centers: tl.tensor,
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
    """Each row walks through its marked centres by index, so the lowest wins a tie."""
    count = tl.minimum(tl.load(slots + N_CLOSE) - start, capacity)
    word_index = tl.arange(0, WORDS)[None, :]
    for index in range(tl.program_id(0), tl.cdiv(count, ROWS), tl.num_programs(0)):
        places = index * ROWS + tl.arange(0, ROWS)
        is_row = places < count
        rows = tl.load(close + start + places, mask=is_row, other=0)
        label = tl.zeros((ROWS,), tl.int32)
        lowest = tl.full((ROWS,), float("inf"), tl.float64)
        for base in range(0, k, WORDS * 32):
            firsts = base + word_index * 32
            cells = marks + places.to(tl.int64)[:, None] * n_words + firsts // 32
            words = tl.load(cells, mask=is_row[:, None] & (firsts < k), other=0)
            candidate = _first_marked(words, firsts, k)
            while tl.min(candidate, 0) < k:
                cost = exact_costs(X, rows, centers, candidate, candidate < k, d, COLUMNS)
                is_nearer = (candidate < k) & (cost < lowest)
                label = tl.where(is_nearer, candidate, label)
                lowest = tl.where(is_nearer, cost, lowest)
                words = tl.where(firsts == (candidate & -32)[:, None], words & (words - 1), words)
                candidate = _first_marked(words, firsts, k)
        tl.store(labels + rows, label, mask=is_row)


@triton.jit
def _first_marked(words: tl.tensor, firsts: tl.tensor, k: tl.tensor) -> tl.tensor:
    """The lowest centre whose bit is set, or k."""
    # As a float, the lowest set bit has its position as its exponent.
    exponents = (words & -words).to(tl.float32).to(tl.int32, bitcast=True) >> 23
    return tl.min(tl.where(words != 0, firsts + (exponents & 0xFF) - 127, k), 1)
