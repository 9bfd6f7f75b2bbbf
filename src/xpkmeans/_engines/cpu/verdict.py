"""From a search's scores to exact labels and new bounds."""

import numpy as np

from .block import Block
from .bounds import list_failing
from .codebook import Codebook, doubled
from .exact import exact_cost
from .filter import (
    INFINITY,
    Frame,
    are_apart,
    bracket,
    cutoff_for,
    distance_above,
    distance_below,
    floor,
)
from .jit import Index, routine, spliced
from .shortlist import Shortlist, pad
from .simd.arithmetic import fill, lane_numbers, least, lowest_bit, minimum, to_bits, where
from .simd.memory import LANES, gather, load, store
from .simd.primitive import keep_rolled
from .simd.rows import prefetch_row
from .simd.words import dot_tile
from .tuning import PANEL


@routine
def decide(block: Block, frame: Frame, book: Codebook, found: Shortlist, count: int) -> int:
    """Give each row the centre of lowest score, unless another may be as near.

    Returns the number of exact costs that a finer frame could have spared.
    """
    # In a single group slots are labels, and if all rows are listed, places are rows.
    is_ordered = len(block.lower) > 1
    is_whole = count == block.n_rows and not is_ordered
    pad(found.rows, count)
    # In place, the best score becomes an upper bound and the second a lower bound.
    for first in range(0, count, LANES):
        keep_rolled()
        rows = load(LANES, found.rows, first)
        norms = load(LANES, block.norms, first) if is_whole else gather(block.norms, rows)
        upper = distance_above(load(LANES, found.best, first) + floor(norms, frame), norms, frame)
        rival = distance_below(load(LANES, found.second, first) + floor(norms, frame), frame)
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

    for first in range(0, count if frame.fineness > 1 else 0, LANES):
        keep_rolled()
        uppers, rivals = load(LANES, found.best, first), load(LANES, found.second, first)
        store(where(are_apart(uppers, rivals, frame), INFINITY, rivals), found.second, first)

    n_close, n_spare = list_failing(found.second, found.best, count, found.close), 0
    for index in range(n_close):
        prefetch_row(block.X, found.rows[found.close[minimum(index + 1, n_close - 1)]])
        n_spare += _recheck(block, frame, book, found, found.close[index])
    return n_spare


@spliced
def _recheck(block: Block, frame: Frame, book: Codebook, found: Shortlist, place: Index) -> int:
    """Let exact costs choose among all the centres that may lie within a row's upper bound."""
    row, n_spare, factor = found.rows[place], 0, frame.rounding.factor
    reach, norm = block.upper[row], block.norms[row]
    cutoff, ruled_out = cutoff_for(reach, norm, frame), fill(PANEL, INFINITY)
    nearest, best, second = block.labels[row], np.inf, np.inf
    for panel in range(len(book.panels)):
        first = panel * PANEL
        if block.lower[book.group_at[first], row] > reach:
            continue
        (products,) = dot_tile(
            1, PANEL, book.panels[panel], block.points, found.rows, place, factor
        )
        scores = doubled(load(PANEL, book.half_floors, first) - products, frame)
        ruled_out = minimum(where(scores < cutoff, INFINITY, scores), ruled_out)
        candidates = to_bits((scores < cutoff) & (lane_numbers(PANEL) < len(book.centers) - first))
        while candidates:
            label = book.label_at[first + lowest_bit(candidates)]
            cost = exact_cost(block.X, row, book.centers, label)
            n_spare += cost != best
            if cost < best or (cost == best and label < nearest):
                nearest, best, cost = label, cost, best
            second = minimum(cost, second)
            candidates &= candidates - 1

    # Exact bounds let later passes skip rows that the filter could never settle.
    rival = distance_below(least(ruled_out) + floor(norm, frame), frame)
    rival = minimum(bracket(second, frame)[0], rival)
    for group in range(len(block.lower)):
        if block.lower[group, row] <= reach:
            block.lower[group, row] = rival
    block.labels[row] = nearest
    block.upper[row] = bracket(best, frame)[1]
    return n_spare - 1
