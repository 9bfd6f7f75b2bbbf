"""The search for many centres: each panel of them meets only the rows whose bounds fail."""

from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .block import Block
from .bounds import list_failing
from .codebook import Codebook, doubled
from .filter import INFINITY, ZERO, Frame, cutoff_for, distance_above, distance_below, floor
from .jit import Index, inline, routine, spliced
from .shortlist import Shortlist, pad, rows_ahead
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
from .simd.primitive import keep_rolled
from .simd.rows import prefetch_row
from .simd.words import add_products, dot_tile
from .tuning import PANEL, TILE_ROWS

_SETTLED = np.float32(-np.inf)


class PanelScratch(NamedTuple):
    # By place in the list of rows that meet the current group:
    listed: Array
    halves: Array
    """Half the scores in the current panel, as words."""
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


def new_panel_scratch(block_rows: int, book: Codebook) -> PanelScratch:
    length = block_rows + SWEEP
    listed, contenders, slots = np.zeros((3, length), np.uint32)
    lows, reach, cutoff, best, second = np.zeros((5, length), np.float32)
    halves = aligned_zeros((length, PANEL), book.points.dtype)
    return PanelScratch(listed, halves, lows, contenders, reach, cutoff, slots, best, second)


@routine
def search_panels(
    block: Block, frame: Frame, book: Codebook, found: Shortlist, count: int, scratch: PanelScratch
) -> int:
    """Drop from `found` the rows that prove settled, fill in the rest, and return their number."""
    for row in range(0, block.n_rows, LANES):
        keep_rolled()
        store(fill(LANES, _SETTLED if block.has_bounds else INFINITY), scratch.reach, row)
        store(fill(LANES, INFINITY), scratch.cutoff, row)
        store(fill(LANES, INFINITY), scratch.best, row)
        store(fill(LANES, INFINITY), scratch.second, row)
    if block.has_bounds:
        _tighten(block, frame, book, found, count, scratch)
        count = list_failing(block.lowest, scratch.reach, block.n_rows, found.rows)

    panel = 0
    for group in range(len(block.lower) if count else 0):
        n_listed = list_failing(block.lower[group], scratch.reach, block.n_rows, scratch.listed)
        pad(scratch.listed, n_listed)
        for place in range(0, n_listed, LANES):
            keep_rolled()
            store(fill(LANES, INFINITY), scratch.lows, place)
        while panel < len(book.panels) and book.group_at[panel * PANEL] == group:
            _meet_panel(block.points, frame, book, panel, n_listed, scratch)
            panel += 1

        pad(scratch.lows, n_listed)
        for place in range(0, n_listed, LANES):
            keep_rolled()
            rows = load(LANES, scratch.listed, place)
            lows = load(LANES, scratch.lows, place) + floor(gather(block.norms, rows), frame)
            scatter(distance_below(lows, frame), block.lower[group], rows)

    for place in range(np.uint64(count)):
        keep_rolled()
        row = found.rows[place]
        found.slots[place] = scratch.slots[row]
        found.best[place], found.second[place] = scratch.best[row], scratch.second[row]
    return count


@spliced
def _tighten(
    block: Block, frame: Frame, book: Codebook, found: Shortlist, count: int, scratch: PanelScratch
) -> None:
    """Measure each row against its own centre, and give a reach to those still in doubt."""
    ahead = rows_ahead(block.points)
    for place in range(count):
        row = found.rows[place]
        prefetch_row(block.points, found.rows[np.uint32(place + ahead)])
        label = np.uint32(block.labels[row])
        slot = found.slots[place] = book.slot_of[label]
        product = _dot(block.points, row, book.points, label, frame.rounding.factor)
        found.best[place] = np.float32(book.half_floors[slot]) - product

    pad(found.rows, count)
    pad(found.slots, count)
    pad(found.best, count)
    stride = block.lower.shape[1]
    for place in range(0, count, LANES):
        keep_rolled()
        rows = load(LANES, found.rows, place)
        norms = gather(block.norms, rows)
        scores = load(LANES, found.best, place) * (np.float32(2) / frame.fineness)
        upper = distance_above(scores + floor(norms, frame), norms, frame)
        is_open = gather(block.lowest, rows) <= upper
        # An open row's own centre must compete, though no lower bound speaks for it.
        own = gather(book.group_at, load(LANES, found.slots, place)) * stride + rows
        scatter(fill(LANES, ZERO), block.lower, where(is_open, own, stride - 1))
        scatter(upper, block.upper, rows)
        scatter(where(is_open, upper, _SETTLED), scratch.reach, rows)

    # In a group of several panels, the winner's bound needs the runner-up, however far that is.
    for row in range(0, block.n_rows if len(book.panels) == len(block.lower) else 0, LANES):
        keep_rolled()
        reach, norms = load(LANES, scratch.reach, row), load(LANES, block.norms, row)
        store(cutoff_for(reach, norms, frame), scratch.cutoff, row)


@inline
def _dot(points: Array, row: Index, centers: Array, label: Index, factor: np.float32) -> Vector:
    """As `dot_tile`. Centres are padded with zeros, which cancel what is read past the row."""
    sums, column = load(LANES, centers, 0, 0) * 0, 0
    while column < points.shape[1]:
        words, others = load(LANES, points, row, column), load(LANES, centers, label, column)
        if factor < 0:
            words = others = where(
                lane_numbers(LANES) < points.shape[1] - column, words - others, 0
            )
        sums = add_products(words, others, sums)
        column += LANES
        keep_rolled()
    return total(to_float32(sums)) * factor


@spliced
def _meet_panel(
    points: Array, frame: Frame, book: Codebook, panel: Index, n_listed: int, scratch: PanelScratch
) -> None:
    columns, first_slot, factor = book.panels[panel], panel * PANEL, frame.rounding.factor
    place = 0
    while place < n_listed:
        tile = dot_tile(TILE_ROWS, PANEL, columns, points, scratch.listed, place, factor)
        floors = load(PANEL, book.half_floors, first_slot)
        for products in tile:
            store(floors - products, scratch.halves, place, 0)
            place += 1

    n_contenders = 0
    for place in range(0, n_listed, LANES):
        keep_rolled()
        lows = doubled(least_of_rows(PANEL, scratch.halves, place), frame)
        store(minimum(lows, load(LANES, scratch.lows, place)), scratch.lows, place)
        contends = lows < gather(scratch.cutoff, load(LANES, scratch.listed, place))
        is_listed = lane_numbers(LANES) < n_listed - place
        n_contenders = append_lanes(scratch.contenders, n_contenders, contends & is_listed, place)

    for place in scratch.contenders[:n_contenders]:
        row, scores = scratch.listed[place], doubled(load(PANEL, scratch.halves, place, 0), frame)
        low, best = least(scores), scratch.best[row]
        lane = lowest_bit(to_bits(scores == low))
        runner_up = least(where(lane_numbers(PANEL) == lane, INFINITY, scores))
        second = minimum(minimum(maximum(low, best), runner_up), scratch.second[row])
        scratch.slots[row] = where(low < best, first_slot + lane, scratch.slots[row])
        scratch.best[row], scratch.second[row] = minimum(low, best), second
        scratch.cutoff[row] = minimum(second, scratch.cutoff[row])
