"""The search for many centres: each panel of them meets only the rows whose bounds fail."""

from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .block import Block
from .codebook import Codebook
from .filter import INFINITY, ZERO, Frame, distance_above, distance_below, floor
from .jit import inline, routine
from .shortlist import Shortlist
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
    to_float32,
    total,
    where,
)
from .simd.memory import LANES, aligned_zeros, append_lanes, gather, load, prefetch, scatter, store
from .simd.words import add_products, dot_tile
from .tuning import PANEL, PREFETCH_ROWS, TILE_ROWS

_SETTLED = np.float32(-np.inf)


class PanelScratch(NamedTuple):
    """By row of the block. One more row, the spare, pads lists and takes unwanted writes."""

    scores: Array
    """Those of the best panel so far."""
    panel: Array
    listed: Array
    """Not by row: the rows that the current group must meet."""
    lows: Array
    """Their lowest scores in that group."""
    reach: Array
    """The upper bound, if the row needs a search."""
    best: Array
    second: Array
    """The lowest score outside the best panel."""
    spare: np.uint32


def new_panel_scratch(block_rows: int) -> PanelScratch:
    length = block_rows + PANEL
    indexes, floats = aligned_zeros((2, length), np.uint32), aligned_zeros((4, length))
    return PanelScratch._make(
        (aligned_zeros((length, PANEL)), *indexes, *floats, np.uint32(block_rows))
    )


@routine
def search_panels(
    block: Block, frame: Frame, book: Codebook, found: Shortlist, count: int, scratch: PanelScratch
) -> int:
    """Drop from `found` the rows that prove settled, fill in the rest, and return their number."""
    for row in range(0, block.n_rows, LANES):
        is_open = (lane_numbers(LANES) < block.n_rows - row) & (not block.has_bounds)
        store(where(is_open, fill(LANES, INFINITY), _SETTLED), scratch.reach, row)
        store(fill(LANES, INFINITY), scratch.best, row)
        store(fill(LANES, INFINITY), scratch.second, row)
    if block.has_bounds:
        count = _tighten(block, frame, book, found, count, scratch.reach)

    panel = 0
    for group in range(len(block.lower) if count else 0):
        n_listed = 0
        for row in range(0, block.n_rows, LANES):
            fails = load(LANES, block.lower, group, row) <= load(LANES, scratch.reach, row)
            n_listed = append_lanes(scratch.listed, n_listed, fails, row)
        store(fill(LANES, scratch.spare), scratch.listed, n_listed)
        for place in range(0, n_listed, LANES):
            store(fill(LANES, INFINITY), scratch.lows, place)

        while panel < len(book.panels) and book.group_at[panel * PANEL] == group:
            _meet_panel(block.points, book, panel, n_listed, scratch)
            panel += 1

        for place in range(0, n_listed, LANES):
            rows = load(LANES, scratch.listed, place)
            lows = load(LANES, scratch.lows, place) + floor(gather(block.norms, rows), frame)
            scatter(distance_below(lows, frame), block.lower[group], rows)

    for place in range(count):
        row = found.rows[place]
        scores = load(PANEL, scratch.scores, row, 0)
        lane = lowest_bit(to_bits(scores == scratch.best[row]))
        runner_up = least(where(lane_numbers(PANEL) == lane, INFINITY, scores))
        found.slots[place] = scratch.panel[row] * PANEL + lane
        found.best[place] = scratch.best[row]
        found.second[place] = minimum(runner_up, scratch.second[row])
    return count


@inline
def _tighten(
    block: Block, frame: Frame, book: Codebook, found: Shortlist, count: int, reach: Array
) -> int:
    """Measure each row against its own centre, and keep those whose bounds still fail."""
    for place in range(count):
        row = found.rows[place]
        for column in range(0, block.points.shape[1], 2 * LANES):
            prefetch(block.points, found.rows[place + PREFETCH_ROWS], column)
        slot = found.slots[place] = book.slot_of[np.uint32(block.labels[row])]
        product = _dot(block.points, row, book.points, slot)
        found.best[place] = multiply_add(product, -2, book.floors[slot])
    for place in range(0, count, LANES):
        norms = gather(block.norms, load(LANES, found.rows, place))
        scores = load(LANES, found.best, place) + floor(norms, frame)
        store(distance_above(scores, norms, frame), found.best, place)

    n_kept = np.uint32(0)
    for place in range(count):
        row, group, upper = found.rows[place], book.group_at[found.slots[place]], found.best[place]
        is_open = block.lowest[row] <= upper
        block.upper[row] = upper
        reach[row] = where(is_open, upper, _SETTLED)
        # The row's own centre must compete, but no lower bound speaks for it.
        block.lower[group, row] = where(is_open, ZERO, block.lower[group, row])
        found.rows[n_kept] = row
        n_kept = np.uint32(n_kept + is_open)
    return int(n_kept)


@inline
def _dot(points: Array, row: int, centers: Array, slot: int) -> Vector:
    """Centres are padded with zeros, which cancel what is read past the end of the row."""
    sums = load(LANES, centers, 0, 0) * 0
    for column in range(0, centers.shape[1], LANES):
        words = load(LANES, points, row, column)
        sums = add_products(words, load(LANES, centers, slot, column), sums)
    return total(to_float32(sums))


@inline
def _meet_panel(
    points: Array, book: Codebook, panel: int, n_listed: int, scratch: PanelScratch
) -> None:
    columns = book.panels[panel]
    first = 0
    while first < n_listed:
        for products in dot_tile(TILE_ROWS, PANEL, columns, points, scratch.listed, first):
            place = np.uint32(first)
            row = scratch.listed[place]
            scores = multiply_add(products, -2, load(PANEL, book.floors, panel * PANEL))
            low, best = least(scores), scratch.best[row]
            scratch.lows[place] = minimum(low, scratch.lows[place])
            scratch.second[row] = minimum(maximum(low, best), scratch.second[row])
            scratch.best[row] = minimum(best, low)
            keeper = where(low < best, row, scratch.spare)  # a branch would be hard to predict
            store(scores, scratch.scores, keeper, 0)
            scratch.panel[keeper] = panel
            first += 1
