"""Finds the nearest centres for the rows of a block whose bounds fail.

`search_all` (Hamerly) or `search_panels` (Yinyang) finds each row's two lowest scores.
`assign_labels` turns those into labels and bounds, and rechecks close calls in float64.
"""

from typing import NamedTuple

import numpy as np

from ..._ops.namespace import Array
from ..._runtime.jit import Index, inline, routine, spliced
from ..._runtime.simd.arithmetic import (
    Vector,
    add_products,
    dot_tile,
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
from ..._runtime.simd.memory import (
    LANES,
    LINE_WORDS,
    SWEEP,
    aligned_zeros,
    append_lanes,
    gather,
    load,
    pad,
    prefetch,
    prefetch_row,
    rows_ahead,
    scatter,
    store,
    transpose,
)
from ..._runtime.simd.primitive import keep_rolled
from .bounds import RowBlock, list_failing
from .codebook import PackedCodebook, doubled
from .exact import exact_cost
from .quantiser import (
    INFINITY,
    ZERO,
    Quantiser,
    are_apart,
    cutoff_for,
    distance_above,
    distance_below,
    distance_bounds,
    norm_floor,
)
from .tuning import PANEL, TILE_ROWS

_SETTLED = np.float32(-np.inf)


class SearchList(NamedTuple):
    """The rows of a block that need a search, and at the same places the search's results.

    Past the end of the list, `rows` still names rows that can be read, so vectors may overrun it.
    """

    rows: Array
    slots: Array
    """The slot of the centre with the lowest score."""
    close: Array
    """Scratch: the places that need a recheck."""
    best: Array
    """The lowest score, less the row's floor."""
    second: Array
    """The same for the runner-up."""


def new_search_list(block_rows: int) -> SearchList:
    length = block_rows + 2 * PANEL + 2 * SWEEP
    return SearchList(*np.zeros((3, length), np.uint32), *np.zeros((2, length), np.float32))


def new_columns(book: PackedCodebook) -> Array:
    """Room for a panel of rows, transposed."""
    return aligned_zeros((book.points.shape[1], PANEL), book.points.dtype)


@routine
def search_all(
    block: RowBlock,
    quantiser: Quantiser,
    book: PackedCodebook,
    found: SearchList,
    count: int,
    columns: Array,
) -> None:
    """Score the first `count` rows of `found` against all centres, with a row in each lane.

    Scores come four centres at a time, like the lines of a table. The runner-up lies in another
    line than the winner or in another column, so the minima of lines and columns are enough.
    """
    columns, floors = columns[: block.points.shape[1]], book.half_floors
    for first in range(0, count, PANEL):
        for word in range(0, len(columns), LANES):
            if word % LINE_WORDS == LANES:  # once a cache line, if rows are that long
                for place in range(first + PANEL, first + 2 * PANEL):
                    prefetch(block.points, found.rows[np.uint32(place)], word)
            for lane in range(0, PANEL, LANES):
                transpose(block.points, found.rows, first + lane, word, columns, lane)

        best = second = low0 = low1 = low2 = low3 = fill(PANEL, book.worst)
        slots = fill(PANEL, np.uint32(0))
        for slot in range(0, len(book.centers), 4):
            tile = dot_tile(4, PANEL, columns, book.points, None, slot, quantiser.bound.factor)
            at = np.uint32(slot)
            a, b = floors[at] - tile[0], floors[at + 1] - tile[1]
            c, d = floors[at + 2] - tile[2], floors[at + 3] - tile[3]
            low0, low1 = minimum(a, low0), minimum(b, low1)
            low2, low3 = minimum(c, low2), minimum(d, low3)
            low = minimum(minimum(a, b), minimum(c, d))
            slots = where(low < best, slot, slots)
            second = minimum(maximum(low, best), second)
            best = minimum(low, best)

        best, offsets = low0, fill(PANEL, np.uint32(0))
        for offset, low in ((1, low1), (2, low2), (3, low3)):
            offsets = where(low < best, offset, offsets)
            second = minimum(maximum(low, best), second)
            best = minimum(low, best)
        store(slots + offsets, found.slots, first)
        store(doubled(best, quantiser), found.best, first)
        store(doubled(second, quantiser), found.second, first)


class PanelScratch(NamedTuple):
    # By place in the list of rows that are scored against the current group:
    listed: Array
    halves: Array
    """Half the scores in the current panel, as words."""
    lows: Array
    """The lowest score in the group."""
    contenders: Array
    """The places whose lowest score in the current panel is below their cutoff."""
    # By row of the block:
    reach: Array
    """The upper bound, if the row needs a search."""
    cutoff: Array
    """Centres that score this or more are ruled out."""
    slots: Array
    best: Array
    second: Array


def new_panel_scratch(block_rows: int, book: PackedCodebook) -> PanelScratch:
    length = block_rows + SWEEP
    listed, contenders, slots = np.zeros((3, length), np.uint32)
    lows, reach, cutoff, best, second = np.zeros((5, length), np.float32)
    halves = aligned_zeros((length, PANEL), book.points.dtype)
    return PanelScratch(listed, halves, lows, contenders, reach, cutoff, slots, best, second)


@routine
def search_panels(
    block: RowBlock,
    quantiser: Quantiser,
    book: PackedCodebook,
    found: SearchList,
    count: int,
    scratch: PanelScratch,
    is_sketched: bool,
) -> int:
    """Score each panel against the rows whose bound for its group fails.

    Rows that prove to need no search are dropped from `found`. Returns the number that remain.
    A first pass has lower bounds only if it `is_sketched`.
    """
    for row in range(0, block.n_rows, LANES):
        keep_rolled()
        store(fill(LANES, _SETTLED if block.has_bounds else INFINITY), scratch.reach, row)
        store(fill(LANES, INFINITY), scratch.cutoff, row)
        store(fill(LANES, INFINITY), scratch.best, row)
        store(fill(LANES, INFINITY), scratch.second, row)
    if block.has_bounds:
        _tighten(block, quantiser, book, found, count, scratch)
        count = list_failing(block.lowest, scratch.reach, block.n_rows, found.rows)

    if is_sketched:
        _search_most_promising(block, quantiser, book, scratch)
    if count:
        _search_groups(block, quantiser, book, scratch)

    for place in range(np.uint64(count)):
        keep_rolled()
        row = found.rows[place]
        found.slots[place] = scratch.slots[row]
        found.best[place], found.second[place] = scratch.best[row], scratch.second[row]
    return count


@routine
def _search_groups(
    block: RowBlock, quantiser: Quantiser, book: PackedCodebook, scratch: PanelScratch
) -> None:
    """Score each group against the rows that it is within `reach` of, and renew their bounds."""
    panel = 0
    for group in range(len(block.lower)):
        n_listed = list_failing(block.lower[group], scratch.reach, block.n_rows, scratch.listed)
        pad(scratch.listed, n_listed)
        for place in range(0, n_listed, LANES):
            keep_rolled()
            store(fill(LANES, INFINITY), scratch.lows, place)
        while panel < len(book.panels) and book.group_at[panel * PANEL] == group:
            _score_panel(block.points, quantiser, book, panel, n_listed, scratch)
            panel += 1

        pad(scratch.lows, n_listed)
        for place in range(0, n_listed, LANES):
            keep_rolled()
            rows = load(LANES, scratch.listed, place)
            floors = norm_floor(gather(block.norms, rows), quantiser)
            lows = load(LANES, scratch.lows, place) + floors
            scatter(distance_below(lows, quantiser), block.lower[group], rows)


@spliced
def _search_most_promising(
    block: RowBlock, quantiser: Quantiser, book: PackedCodebook, scratch: PanelScratch
) -> None:
    """Set each row's `reach` by the panel of its lowest bound."""
    for row in range(0, block.n_rows, LANES):
        keep_rolled()
        store(load(LANES, block.lowest, row), scratch.reach, row)
    _search_groups(block, quantiser, book, scratch)
    for row in range(0, block.n_rows, LANES):
        keep_rolled()
        norms = load(LANES, block.norms, row)
        scores = load(LANES, scratch.best, row) + norm_floor(norms, quantiser)
        reach = distance_above(scores, norms, quantiser)
        store(reach, scratch.reach, row)
        store(cutoff_for(reach, norms, quantiser), scratch.cutoff, row)
        store(fill(LANES, INFINITY), scratch.best, row)
        store(fill(LANES, INFINITY), scratch.second, row)


@spliced
def _tighten(
    block: RowBlock,
    quantiser: Quantiser,
    book: PackedCodebook,
    found: SearchList,
    count: int,
    scratch: PanelScratch,
) -> None:
    """Tighten each row's upper bound by scoring its own centre. Set `reach` if it still fails."""
    ahead = rows_ahead(block.points)
    for place in range(count):
        row = found.rows[place]
        prefetch_row(block.points, found.rows[np.uint32(place + ahead)])
        label = np.uint32(block.labels[row])
        slot = found.slots[place] = book.slot_of[label]
        product = _dot(block.points, row, book.points, label, quantiser.bound.factor)
        found.best[place] = np.float32(book.half_floors[slot]) - product

    pad(found.rows, count)
    pad(found.slots, count)
    pad(found.best, count)
    stride = block.lower.shape[1]
    for place in range(0, count, LANES):
        keep_rolled()
        rows = load(LANES, found.rows, place)
        norms = gather(block.norms, rows)
        scores = load(LANES, found.best, place) * (np.float32(2) / quantiser.center_scale)
        upper = distance_above(scores + norm_floor(norms, quantiser), norms, quantiser)
        is_open = gather(block.lowest, rows) <= upper
        # Lower bounds exclude a row's own centre, so zero its group's to have that searched.
        own = gather(book.group_at, load(LANES, found.slots, place)) * stride + rows
        scatter(fill(LANES, ZERO), block.lower, where(is_open, own, stride - 1))
        scatter(upper, block.upper, rows)
        scatter(where(is_open, upper, _SETTLED), scratch.reach, rows)

    # In a group of several panels, the winner's bound needs the runner-up, however far that is.
    for row in range(0, block.n_rows if len(book.panels) == len(block.lower) else 0, LANES):
        keep_rolled()
        reach, norms = load(LANES, scratch.reach, row), load(LANES, block.norms, row)
        store(cutoff_for(reach, norms, quantiser), scratch.cutoff, row)


@inline
def _dot(points: Array, row: Index, centers: Array, label: Index, factor: np.float32) -> Vector:
    """`dot_tile` for one pair. The centres' zero padding cancels what is read past the row."""
    sums, column = load(LANES, centers, 0, 0) * 0, 0
    while column < points.shape[1]:
        words, others = load(LANES, points, row, column), load(LANES, centers, label, column)
        if factor < 0:
            is_inside = lane_numbers(LANES) < points.shape[1] - column
            words = others = where(is_inside, words - others, 0)
        sums = add_products(words, others, sums)
        column += LANES
        keep_rolled()
    return total(to_float32(sums)) * factor


@spliced
def _score_panel(
    points: Array,
    quantiser: Quantiser,
    book: PackedCodebook,
    panel: Index,
    n_listed: int,
    scratch: PanelScratch,
) -> None:
    """Score the listed rows against one panel, and update their two lowest scores."""
    columns, first_slot, factor = book.panels[panel], panel * PANEL, quantiser.bound.factor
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
        lows = doubled(least_of_rows(PANEL, scratch.halves, place), quantiser)
        store(minimum(lows, load(LANES, scratch.lows, place)), scratch.lows, place)
        contends = lows < gather(scratch.cutoff, load(LANES, scratch.listed, place))
        is_listed = lane_numbers(LANES) < n_listed - place
        n_contenders = append_lanes(scratch.contenders, n_contenders, contends & is_listed, place)

    for place in scratch.contenders[:n_contenders]:
        row = scratch.listed[place]
        scores = doubled(load(PANEL, scratch.halves, place, 0), quantiser)
        low, best = least(scores), scratch.best[row]
        lane = lowest_bit(to_bits(scores == low))
        runner_up = least(where(lane_numbers(PANEL) == lane, INFINITY, scores))
        second = minimum(minimum(maximum(low, best), runner_up), scratch.second[row])
        scratch.slots[row] = where(low < best, first_slot + lane, scratch.slots[row])
        scratch.best[row], scratch.second[row] = minimum(low, best), second
        scratch.cutoff[row] = minimum(second, scratch.cutoff[row])


@routine
def assign_labels(
    block: RowBlock,
    quantiser: Quantiser,
    book: PackedCodebook,
    found: SearchList,
    count: int,
    is_ordered: bool,
) -> int:
    """Turn scores into labels and new bounds, and recheck the rows that they leave in doubt.

    Returns the number of exact distances that a more precise quantiser could have saved.
    """
    # Unless the centres are ordered, slots are labels. If all rows are listed, places are rows.
    is_whole = count == block.n_rows and not is_ordered
    pad(found.rows, count)
    # In place, the best score becomes an upper bound and the second a lower bound.
    for first in range(0, count, LANES):
        keep_rolled()
        rows = load(LANES, found.rows, first)
        norms = load(LANES, block.norms, first) if is_whole else gather(block.norms, rows)
        floors = norm_floor(norms, quantiser)
        upper = distance_above(load(LANES, found.best, first) + floors, norms, quantiser)
        rival = distance_below(load(LANES, found.second, first) + floors, quantiser)
        store(upper, found.best, first)
        store(rival, found.second, first)

    if is_whole:
        for first in range(0, count, LANES):
            keep_rolled()
            store(load(LANES, found.slots, first), block.labels, first)
            store(load(LANES, found.best, first), block.upper, first)
            store(load(LANES, found.second, first), block.lower, 0, first)
    else:
        for place in range(np.uint64(count)):
            keep_rolled()
            row, label, group = found.rows[place], found.slots[place], np.uint32(0)
            if is_ordered:
                label, group = book.label_at[label], book.group_at[label]
            block.labels[row], block.upper[row] = label, found.best[place]
            block.lower[group, row] = found.second[place]

    for first in range(0, count if quantiser.center_scale > 1 else 0, LANES):
        keep_rolled()
        uppers, rivals = load(LANES, found.best, first), load(LANES, found.second, first)
        store(where(are_apart(uppers, rivals, quantiser), INFINITY, rivals), found.second, first)

    n_close, n_avoidable = list_failing(found.second, found.best, count, found.close), 0
    for index in range(n_close):
        prefetch_row(block.X, found.rows[found.close[minimum(index + 1, n_close - 1)]])
        n_avoidable += _recheck(block, quantiser, book, found, found.close[index])
    return n_avoidable


@spliced
def _recheck(
    block: RowBlock, quantiser: Quantiser, book: PackedCodebook, found: SearchList, place: Index
) -> int:
    """Choose by exact distances among all centres that may lie within a row's upper bound."""
    row, n_avoidable, factor = found.rows[place], 0, quantiser.bound.factor
    reach, norm = block.upper[row], block.norms[row]
    cutoff, ruled_out = cutoff_for(reach, norm, quantiser), fill(PANEL, INFINITY)
    nearest, best, second = block.labels[row], np.inf, np.inf
    for panel in range(len(book.panels)):
        first = panel * PANEL
        if block.lower[book.group_at[first], row] > reach:
            continue
        columns = book.panels[panel]
        (products,) = dot_tile(1, PANEL, columns, block.points, found.rows, place, factor)
        scores = doubled(load(PANEL, book.half_floors, first) - products, quantiser)
        ruled_out = minimum(where(scores < cutoff, INFINITY, scores), ruled_out)
        candidates = to_bits((scores < cutoff) & (lane_numbers(PANEL) < len(book.centers) - first))
        while candidates:
            label = book.label_at[first + lowest_bit(candidates)]
            cost = exact_cost(block.X, row, book.centers, label)
            n_avoidable += cost != best
            if cost < best or (cost == best and label < nearest):
                nearest, best, cost = label, cost, best
            second = minimum(cost, second)
            candidates &= candidates - 1

    # Exact bounds let later passes skip rows that the filter could never settle.
    rival = distance_below(least(ruled_out) + norm_floor(norm, quantiser), quantiser)
    rival = minimum(distance_bounds(second, quantiser)[0], rival)
    for group in range(len(block.lower)):
        if block.lower[group, row] <= reach:
            block.lower[group, row] = rival
    block.labels[row] = nearest
    block.upper[row] = distance_bounds(best, quantiser)[1]
    return n_avoidable - 1
