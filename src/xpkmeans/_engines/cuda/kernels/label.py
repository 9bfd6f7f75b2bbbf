"""Labelling: bounds skip rows, tensor cores filter the rest, and float64 decides the close ones."""

import triton
import triton.language as tl

from .common import append, exact_costs
from .pack import MAX_DRIFT, MAX_ERROR, MAX_NORM, N_ACTIVE, N_CLOSE, ROUND_UP
from .rounding import judge

LAST = tl.constexpr(0x7FFFFFFF)
WORD = tl.constexpr(64)  # the recheck notes a tile's candidates as the bits of one int64


@triton.jit
def screen_rows(
    labels: tl.tensor,
    slacks: tl.tensor,
    drifts: tl.tensor,
    active: tl.tensor,
    slots: tl.tensor,
    n: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """Shrink each row's lead by what the centres' moves may have cost. List those it fails."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    is_row = rows < n
    own = tl.load(drifts + tl.load(labels + rows, mask=is_row, other=0))
    rival = tl.load(slots + MAX_DRIFT).to(tl.float32, bitcast=True)
    slack = (tl.load(slacks + rows, mask=is_row, other=0.0) - (own + rival)) * (2 - ROUND_UP)
    is_safe = slack > 0
    tl.store(slacks + rows, slack, mask=is_row & is_safe)
    is_active = is_row & ~is_safe
    tl.store(active + append(slots + N_ACTIVE, is_active), rows, mask=is_active)


@triton.jit
def _scores(
    resident: tl.tensor,
    row_cells: tl.tensor,
    row_norm: tl.tensor,
    center_halves: tl.tensor,
    center_norms: tl.tensor,
    first: tl.tensor,
    width: tl.tensor,
    CENTERS: tl.constexpr,
    DEPTH: tl.constexpr,
    STREAM: tl.constexpr,
) -> tl.tensor:
    """Approximate squared distances to a tile of centres. Narrow rows stay `resident`."""
    tile = tl.arange(0, CENTERS)
    cells = center_halves + width.to(tl.int64) * first
    cells += tile[None, :] * width + tl.arange(0, DEPTH)[:, None]
    norms = row_norm[:, None] + tl.load(center_norms + first + tile)[None, :]
    if STREAM:
        products = tl.zeros((row_norm.shape[0], CENTERS), tl.float32)
        for column in range(0, width, DEPTH):
            products = tl.dot(tl.load(row_cells + column), tl.load(cells + column), products)
        scores = products + norms
    else:
        scores = tl.dot(resident, tl.load(cells), norms)
    return scores


@triton.jit
def filter_rows(
    halves: tl.tensor,
    norms: tl.tensor,
    errors: tl.tensor,
    center_halves: tl.tensor,
    center_norms: tl.tensor,
    center_errors: tl.tensor,
    active: tl.tensor,
    labels: tl.tensor,
    slacks: tl.tensor,
    close: tl.tensor,
    limits: tl.tensor,
    slots: tl.tensor,
    k: tl.tensor,
    d: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
    DEPTH: tl.constexpr,
    STREAM: tl.constexpr,
) -> None:
    """Label the active rows by their lowest score. List those whose second lowest is close."""
    n_active = tl.load(slots + N_ACTIVE)
    max_norm = tl.load(slots + MAX_NORM).to(tl.float32, bitcast=True)
    max_error = tl.load(slots + MAX_ERROR).to(tl.float32, bitcast=True)
    for block in range(tl.program_id(0), tl.cdiv(n_active, ROWS), tl.num_programs(0)):
        places = block * ROWS + tl.arange(0, ROWS)
        is_row = places < n_active
        rows = tl.load(active + places, mask=is_row, other=0)
        row_cells = halves + rows.to(tl.int64)[:, None] * width + tl.arange(0, DEPTH)[None, :]
        resident = tl.load(row_cells)
        row_norm = tl.load(norms + rows)

        best = tl.full((ROWS,), LAST, tl.int32)
        second = tl.full((ROWS,), LAST, tl.int32)
        best_tile = tl.zeros((ROWS,), tl.int32)
        for first in range(0, k, CENTERS):
            scores = _scores(
                resident, row_cells, row_norm, center_halves, center_norms, first, width,
                CENTERS, DEPTH, STREAM,
            )  # fmt: skip
            # With the index in its low bits, one integer minimum finds score and centre.
            keys = scores.to(tl.int32, bitcast=True) & (LAST - (CENTERS - 1))
            keys |= tl.arange(0, CENTERS)[None, :]
            lowest = tl.min(keys, 1)
            # Unsigned, the lowest key wraps round to the top, and the next one is the minimum.
            above = (keys + (~lowest)[:, None]).to(tl.uint32, bitcast=True)
            runner_up = tl.min(above, 1).to(tl.int32, bitcast=True) - ~lowest
            second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, lowest))
            best_tile = tl.where(lowest < best, first, best_tile)
            best = tl.minimum(best, lowest)

        label = tl.minimum(best_tile + (best & (CENTERS - 1)), k - 1)
        second_score = second.to(tl.float32, bitcast=True)
        limit, slack = judge(
            best.to(tl.float32, bitcast=True), second_score, row_norm, tl.load(errors + rows),
            tl.load(center_errors + label), max_norm, max_error, d, STREAM,
        )  # fmt: skip
        is_close = is_row & ~(second_score > limit)
        tl.store(labels + rows, label, mask=is_row)
        tl.store(slacks + rows, tl.where(is_close, 0.0, slack), mask=is_row)
        listed = append(slots + N_CLOSE, is_close)
        tl.store(close + listed, rows, mask=is_close)
        tl.store(limits + listed, limit, mask=is_close)


@triton.jit
def recheck_rows(
    X: tl.tensor,
    centers: tl.tensor,
    halves: tl.tensor,
    norms: tl.tensor,
    center_halves: tl.tensor,
    center_norms: tl.tensor,
    close: tl.tensor,
    limits: tl.tensor,
    labels: tl.tensor,
    slots: tl.tensor,
    k: tl.tensor,
    d: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    WORDS: tl.constexpr,
    DEPTH: tl.constexpr,
    STREAM: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Score the close rows again, and compare the centres within their limits in float64."""
    n_close = tl.load(slots + N_CLOSE)
    word_index = tl.arange(0, WORDS)[None, :]
    bit_index = tl.arange(0, WORD)
    for block in range(tl.program_id(0), tl.cdiv(n_close, ROWS), tl.num_programs(0)):
        places = block * ROWS + tl.arange(0, ROWS)
        is_row = places < n_close
        rows = tl.load(close + places, mask=is_row, other=0)
        limit = tl.load(limits + places, mask=is_row, other=-1.0)
        row_cells = halves + rows.to(tl.int64)[:, None] * width + tl.arange(0, DEPTH)[None, :]
        resident = tl.load(row_cells)
        row_norm = tl.load(norms + rows)

        label = tl.zeros((ROWS,), tl.int32)
        lowest = tl.full((ROWS,), float("inf"), tl.float64)
        for base in range(0, k, WORDS * WORD):
            words = tl.zeros((ROWS, WORDS), tl.int64)
            for first in range(base, tl.minimum(base + WORDS * WORD, k), WORD):
                scores = _scores(
                    resident, row_cells, row_norm, center_halves, center_norms, first, width,
                    WORD, DEPTH, STREAM,
                )  # fmt: skip
                bits = tl.where(first + bit_index < k, 1, 0).to(tl.int64) << bit_index.to(tl.int64)
                word = tl.sum(tl.where(tl.abs(scores) > limit[:, None], 0, bits[None, :]), 1)
                word = tl.where(is_row, word, 0)
                words = tl.where(word_index == (first - base) // WORD, word[:, None], words)

            # Each row walks through its own candidates by index, so the lowest wins a tie.
            at = tl.min(tl.where(words != 0, word_index, WORDS), 1)
            while tl.min(at, 0) < WORDS:
                is_here = word_index == at[:, None]
                word = tl.sum(tl.where(is_here, words, 0), 1)
                words = tl.where(is_here, words & (words - 1), words)
                # The exponent of the lowest set bit, as a float, is its position.
                exponent = (word & -word).to(tl.float32).to(tl.int32, bitcast=True) >> 23
                candidate = base + at * WORD + (exponent & 0xFF) - 127
                cost = exact_costs(X, rows, centers, candidate, at < WORDS, d, COLUMNS)
                is_nearer = (at < WORDS) & (cost < lowest)
                label = tl.where(is_nearer, candidate, label)
                lowest = tl.where(is_nearer, cost, lowest)
                at = tl.min(tl.where(words != 0, word_index, WORDS), 1)
        tl.store(labels + rows, label, mask=is_row)
