"""From a search's scores to exact labels and new bounds."""

import numpy as np

from ..._namespace import Array
from .bounds import Block, bracket, root_above, root_below
from .codebook import Codebook
from .exact import exact_cost
from .filter import INFINITY, Frame, floor, pack, slack
from .jit import routine
from .shortlist import Shortlist
from .simd.arithmetic import (
    lane_numbers,
    least,
    lowest_bit,
    minimum,
    multiply_add,
    to_bits,
    where,
)
from .simd.memory import LANES, gather, load, scatter
from .simd.tile import dot_tile
from .tuning import PANEL


@routine
def decide(
    block: Block, frame: Frame, book: Codebook, found: Shortlist, count: int, point: Array
) -> None:
    """Give each row the centre of lowest score, unless another may be as near."""
    for first in range(0, count, LANES):
        rows, slots = load(LANES, found.rows, first), load(LANES, found.slots, first)
        norms = load(LANES, found.norms, first)
        floors, slacks = floor(norms, frame), slack(norms, frame) + gather(book.slacks, slots)
        upper = root_above(load(LANES, found.best, first) + floors + slacks)
        rival = root_below(load(LANES, found.second, first) + floors)
        scatter(gather(book.label_at, slots), block.labels, rows)
        scatter(upper, block.upper, rows)
        others = where(book.group_size == 1, INFINITY, rival)
        scatter(others, block.lower, gather(book.group_at, slots), rows)

        close = to_bits((rival <= upper) & (lane_numbers(LANES) < count - first))
        while close:
            _recheck(block, frame, book, found.rows[first + lowest_bit(close)], point)
            close &= close - 1


@routine
def _recheck(block: Block, frame: Frame, book: Codebook, row: int, point: Array) -> None:
    """Let exact costs choose among all the centres whose scores lie within a row's upper bound."""
    row_floor = floor(pack(block.X, row, frame, point, 0), frame)
    reach, is_grouped = block.upper[row], book.group_size > 1
    nearest, best, second, lowest_ruled_out = block.labels[row], np.inf, np.inf, INFINITY
    for panel in range(len(book.panels)):
        first = panel * PANEL
        if is_grouped and block.lower[book.group_at[first], row] > reach:
            continue
        (products,) = dot_tile(1, PANEL, book.panels[panel], point, book.slots, 0)
        lower = root_below(multiply_add(products, -2, load(PANEL, book.floors, first)) + row_floor)
        lowest_ruled_out = minimum(least(where(lower <= reach, INFINITY, lower)), lowest_ruled_out)
        candidates = to_bits((lower <= reach) & (lane_numbers(PANEL) < len(book.centers) - first))
        while candidates:
            label = book.label_at[first + lowest_bit(candidates)]
            cost = exact_cost(block.X, row, book.centers, label)
            if cost < best or (cost == best and label < nearest):
                nearest, best, cost = label, cost, best
            second = minimum(cost, second)
            candidates &= candidates - 1

    # Exact bounds let later passes skip rows that the filter could never settle.
    rival = minimum(bracket(second * frame.scale * frame.scale)[0], lowest_ruled_out)
    for group in range(len(block.lower)):
        if not is_grouped or block.lower[group, row] <= reach:
            block.lower[group, row] = rival
    block.labels[row] = nearest
    block.upper[row] = bracket(best * frame.scale * frame.scale)[1]
