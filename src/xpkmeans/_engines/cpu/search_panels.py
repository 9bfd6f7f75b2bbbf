"""The search for many centres: each panel of them meets only the rows whose bounds fail."""

from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .bounds import Block, root_above, root_below
from .codebook import Codebook
from .filter import INFINITY, ZERO, Frame, floor, pack, slack
from .jit import inline, routine
from .shortlist import Shortlist, pad
from .simd.arithmetic import (
    Vector,
    fill,
    lane_numbers,
    least,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    to_bits,
    total,
    where,
)
from .simd.memory import (
    LANES,
    aligned_zeros,
    append_lanes,
    gather,
    load,
    prefetch,
    round_up,
    scatter,
    store,
)
from .simd.tile import dot_tile
from .tuning import PANEL, PREFETCH_ROWS, TILE_ROWS

_SETTLED = np.float32(-1)


class PanelScratch(NamedTuple):
    """By row of the block. One more row, the spare, pads lists and takes unwanted writes."""

    points: Array
    scores: Array
    """Those of the best panel so far."""
    panel: Array
    listed: Array
    """Not by row: the rows that the current group must meet."""
    lows: Array
    """Their lowest scores in that group."""
    reach: Array
    """The upper bound; below every lower bound if the row needs no search."""
    norms: Array
    best: Array
    second: Array
    """The lowest score outside the best panel."""


def new_panel_scratch(d: int, block_rows: int) -> PanelScratch:
    length = block_rows + PANEL
    # An odd number of vectors a row spreads the rows over the cache's sets.
    points = aligned_zeros((block_rows + 1, round_up(d, LANES) | LANES))
    return PanelScratch(
        points,
        aligned_zeros((length, PANEL)),
        *aligned_zeros((2, length), np.uint32),
        *aligned_zeros((5, length)),
    )


@routine
def search_panels(
    block: Block, frame: Frame, book: Codebook, found: Shortlist, count: int, scratch: PanelScratch
) -> int:
    """Drop from `found` the rows that prove settled, fill in the rest, and return their number."""
    count = _pack_unsettled(block, frame, book, found.rows, count, scratch)
    spare = np.uint32(len(scratch.points) - 1)
    panel = 0
    for group in range(len(block.lower) if count else 0):
        n_listed = 0
        for row in range(0, block.n_rows, LANES):
            fails = load(LANES, block.lower, group, row) <= load(LANES, scratch.reach, row)
            n_listed = append_lanes(scratch.listed, n_listed, fails, row)
        store(fill(LANES, spare), scratch.listed, n_listed)
        for place in range(0, n_listed, LANES):
            store(fill(LANES, INFINITY), scratch.lows, place)

        while panel < len(book.panels) and book.group_at[panel * PANEL] == group:
            _meet_panel(book, panel, n_listed, spare, scratch)
            panel += 1

        for place in range(0, n_listed, LANES):
            rows = load(LANES, scratch.listed, place)
            lows = load(LANES, scratch.lows, place) + floor(gather(scratch.norms, rows), frame)
            scatter(root_below(lows), block.lower, fill(LANES, group), rows)

    pad(found.rows, count)
    for place in range(count + LANES if count else 0):
        row = found.rows[place]
        scores = load(PANEL, scratch.scores, row, 0)
        lane = lowest_bit(to_bits(scores == scratch.best[row]))
        runner_up = least(where(lane_numbers(PANEL) == lane, INFINITY, scores))
        found.slots[place] = scratch.panel[row] * PANEL + lane
        found.best[place] = scratch.best[row]
        found.second[place] = minimum(runner_up, scratch.second[row])
        found.norms[place] = scratch.norms[row]
    return count


@inline
def _pack_unsettled(
    block: Block, frame: Frame, book: Codebook, rows: Array, count: int, scratch: PanelScratch
) -> int:
    """Pack the rows, tighten their upper bounds, and keep those whose bounds still fail."""
    d = block.X.shape[1]
    for row in range(0, block.n_rows, LANES):
        store(fill(LANES, _SETTLED), scratch.reach, row)
    n_kept = 0
    for place in range(count):
        row = rows[place]
        for column in range(0, d, 2 * LANES):
            prefetch(block.X, rows[place + PREFETCH_ROWS], column)
        norm = pack(block.X, row, frame, scratch.points, row)
        if block.has_bounds:
            slot = book.slot_of[block.labels[row]]
            product = _dot(scratch.points, row, book.points, slot)
            score = multiply_add(product, -2, book.floors[slot]) + floor(norm, frame)
            block.upper[row] = root_above(score + slack(norm, frame) + book.slacks[slot])
            if block.lowest[row] > block.upper[row]:
                continue
            block.lower[book.group_at[slot], row] = 0  # the row's own centre must compete
        scratch.reach[row] = block.upper[row] if block.has_bounds else INFINITY
        scratch.norms[row] = norm
        scratch.best[row] = scratch.second[row] = INFINITY
        rows[n_kept] = row
        n_kept += 1
    return n_kept


@inline
def _dot(points: Array, row: int, centers: Array, slot: int) -> Vector:
    sums = fill(LANES, ZERO)
    for column in range(0, centers.shape[1], LANES):
        values = load(LANES, points, row, column)
        sums = multiply_add(values, load(LANES, centers, slot, column), sums)
    return total(sums)


@inline
def _meet_panel(
    book: Codebook, panel: int, n_listed: int, spare: np.uint32, scratch: PanelScratch
) -> None:
    columns = book.panels[panel]
    first = 0
    while first < n_listed:
        for products in dot_tile(TILE_ROWS, PANEL, columns, scratch.points, scratch.listed, first):
            place = np.uint32(first)
            row = scratch.listed[place]
            scores = multiply_add(products, -2, load(PANEL, book.floors, panel * PANEL))
            low, best = least(scores), scratch.best[row]
            scratch.lows[place] = minimum(low, scratch.lows[place])
            scratch.second[row] = minimum(maximum(low, best), scratch.second[row])
            scratch.best[row] = minimum(best, low)
            keeper = where(low < best, row, spare)  # a branch here would be hard to predict
            store(scores, scratch.scores, keeper, 0)
            scratch.panel[keeper] = panel
            first += 1
