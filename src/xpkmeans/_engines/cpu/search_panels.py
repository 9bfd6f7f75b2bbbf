"""The search for many centres: each panel of them meets only the rows whose bounds fail."""

from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .block import Block
from .bounds import list_failing
from .codebook import Codebook, scores_of
from .filter import INFINITY, ZERO, Frame, distance_above, distance_below, floor, score_beyond
from .jit import Index, inline, routine
from .shortlist import Shortlist, pad
from .simd.arithmetic import (
    Vector,
    fill,
    lane_numbers,
    least,
    least_of_rows,
    lowest_bit,
    maximum,
    minimum,
    to_bits,
    to_float32,
    total,
    where,
)
from .simd.memory import (
    LANES,
    SWEEP,
    aligned_zeros,
    append_lanes,
    gather,
    load,
    scatter,
    store,
)
from .simd.rows import prefetch_row
from .simd.words import add_products, dot_tile
from .tuning import PANEL, PREFETCH_ROWS, TILE_ROWS

_SETTLED = np.float32(-np.inf)


class PanelScratch(NamedTuple):
    # By place in the list of rows that meet the current group:
    listed: Array
    scores: Array
    lows: Array
    """The lowest score in the group."""
    contenders: Array
    """Not by place but places: those whose lowest score in the current panel is within cutoff."""
    # By row of the block:
    reach: Array
    """The upper bound, if the row needs a search."""
    cutoff: Array
    """A score from which a centre is of no interest."""
    slots: Array
    best: Array
    second: Array


def new_panel_scratch(block_rows: int) -> PanelScratch:
    length = block_rows + SWEEP
    listed, contenders, slots = aligned_zeros((3, length), np.uint32)
    lows, reach, cutoff, best, second = aligned_zeros((5, length))
    scores = aligned_zeros((length, PANEL))
    return PanelScratch(listed, scores, lows, contenders, reach, cutoff, slots, best, second)


@routine
def search_panels(
    block: Block, frame: Frame, book: Codebook, found: Shortlist, count: int, scratch: PanelScratch
) -> int:
    """Drop from `found` the rows that prove settled, fill in the rest, and return their number."""
    for row in range(0, block.n_rows, LANES):
        store(fill(LANES, _SETTLED if block.has_bounds else INFINITY), scratch.reach, row)
        store(fill(LANES, INFINITY), scratch.cutoff, row)
        store(fill(LANES, INFINITY), scratch.best, row)
        store(fill(LANES, INFINITY), scratch.second, row)
    if block.has_bounds:
        _tighten(block, frame, book, found, count, scratch)
        count = list_failing(block.lowest, scratch.reach, block.n_rows, found.rows)

    panel = np.intp(0)  # Numba would compile `_meet_panel` again for a literal
    for group in range(len(block.lower) if count else 0):
        n_listed = list_failing(block.lower[group], scratch.reach, block.n_rows, scratch.listed)
        pad(scratch.listed, n_listed)
        for place in range(0, n_listed, LANES):
            store(fill(LANES, INFINITY), scratch.lows, place)
        while panel < len(book.panels) and book.group_at[panel * PANEL] == group:
            _meet_panel(block.points, book, panel, n_listed, scratch)
            panel += 1

        pad(scratch.lows, n_listed)
        for place in range(0, n_listed, LANES):
            rows = load(LANES, scratch.listed, place)
            lows = load(LANES, scratch.lows, place) + floor(gather(block.norms, rows), frame)
            scatter(distance_below(lows, frame), block.lower[group], rows)

    for place in range(count):
        row = found.rows[place]
        found.slots[place] = scratch.slots[row]
        found.best[place], found.second[place] = scratch.best[row], scratch.second[row]
    return count


@inline
def _tighten(
    block: Block, frame: Frame, book: Codebook, found: Shortlist, count: int, scratch: PanelScratch
) -> None:
    """Measure each row against its own centre, and give a reach to those still in doubt."""
    for place in range(count):
        row = found.rows[place]
        prefetch_row(block.points, found.rows[place + PREFETCH_ROWS])
        slot = found.slots[place] = book.slot_of[np.uint32(block.labels[row])]
        product = _dot(block.points, row, book.points, slot)
        found.best[place] = 2 * (book.half_floors[slot] - product)

    pad(found.rows, count)
    pad(found.slots, count)
    pad(found.best, count)
    stride = block.lower.shape[1]
    for place in range(0, count, LANES):
        rows = load(LANES, found.rows, place)
        norms = gather(block.norms, rows)
        upper = distance_above(load(LANES, found.best, place) + floor(norms, frame), norms, frame)
        is_open = gather(block.lowest, rows) <= upper
        # An open row's own centre must compete, though no lower bound speaks for it.
        own = gather(book.group_at, load(LANES, found.slots, place)) * stride + rows
        scatter(fill(LANES, ZERO), block.lower, where(is_open, own, stride - 1))
        scatter(upper, block.upper, rows)
        scatter(where(is_open, upper, _SETTLED), scratch.reach, rows)

    # In a group of several panels, the winner's bound needs the runner-up, however far that is.
    for row in range(0, block.n_rows if book.group_size == PANEL else 0, LANES):
        cutoff = score_beyond(load(LANES, scratch.reach, row), frame)
        store(cutoff - floor(load(LANES, block.norms, row), frame), scratch.cutoff, row)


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
    points: Array, book: Codebook, panel: Index, n_listed: int, scratch: PanelScratch
) -> None:
    columns, first_slot = book.panels[panel], panel * PANEL
    place = 0
    while place < n_listed:
        for products in dot_tile(TILE_ROWS, PANEL, columns, points, scratch.listed, place):
            store(scores_of(products, book, first_slot), scratch.scores, place, 0)
            place += 1

    n_contenders = 0
    for place in range(0, n_listed, LANES):
        lows = least_of_rows(PANEL, scratch.scores, place)
        store(minimum(lows, load(LANES, scratch.lows, place)), scratch.lows, place)
        contends = lows < gather(scratch.cutoff, load(LANES, scratch.listed, place))
        is_listed = lane_numbers(LANES) < n_listed - place
        n_contenders = append_lanes(scratch.contenders, n_contenders, contends & is_listed, place)

    for place in scratch.contenders[:n_contenders]:
        row, scores = scratch.listed[place], load(PANEL, scratch.scores, place, 0)
        low, best = least(scores), scratch.best[row]
        lane = lowest_bit(to_bits(scores == low))
        runner_up = least(where(lane_numbers(PANEL) == lane, INFINITY, scores))
        second = minimum(minimum(maximum(low, best), runner_up), scratch.second[row])
        scratch.slots[row] = where(low < best, first_slot + lane, scratch.slots[row])
        scratch.best[row], scratch.second[row] = minimum(low, best), second
        scratch.cutoff[row] = minimum(second, scratch.cutoff[row])
