"""The search for few or short centres: score them all, with a row in each lane."""

from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .block import Block
from .codebook import Codebook
from .filter import INFINITY, Frame
from .jit import inline, routine
from .shortlist import Shortlist
from .simd.arithmetic import fill, maximum, minimum, where
from .simd.memory import LANES, aligned_zeros, prefetch, store, transpose
from .simd.words import dot_tile
from .tuning import PANEL, SHORT_POINT


class AllScratch(NamedTuple):
    columns: Array
    """(padded words, PANEL): a panel of rows, transposed."""


def new_all_scratch(book: Codebook) -> AllScratch:
    return AllScratch(aligned_zeros((book.points.shape[1], PANEL), book.points.dtype))


@routine
def search_all(
    block: Block, frame: Frame, book: Codebook, found: Shortlist, count: int, scratch: AllScratch
) -> int:
    """Fill in `found` for its first `count` rows, and return `count`."""
    columns = scratch.columns[: block.points.shape[1]]
    for first in range(0, count, PANEL):
        for word in range(0, len(columns), LANES):
            if word % (2 * LANES) == LANES:  # once a cache line, if rows are that long
                for place in range(first + PANEL, first + 2 * PANEL):
                    prefetch(block.points, found.rows[np.uint32(place)], word)
            for lane in range(0, PANEL, LANES):
                transpose(block.points, found.rows, first + lane, word, columns, lane)

        if len(columns) == SHORT_POINT:
            _score(columns, SHORT_POINT, book, found, first)
        else:
            _score(columns, len(columns), book, found, first)
    return count


@inline
def _score(columns: Array, length: int, book: Codebook, found: Shortlist, first: int) -> None:
    """Find the best two centres for a panel of rows.

    Scores come four centres at a time, like the lines of a table. The runner-up lies in another
    line than the winner or in another column, so the minima of lines and columns are enough.
    """
    best = second = low0 = low1 = low2 = low3 = fill(PANEL, INFINITY)
    slots = fill(PANEL, np.uint32(0))
    for slot in range(0, len(book.centers), 4):
        tile = dot_tile(4, PANEL, columns, length, book.points, None, slot)
        at, floors = np.uint32(slot), book.half_floors
        a, b = floors[at] - tile[0], floors[at + 1] - tile[1]
        c, d = floors[at + 2] - tile[2], floors[at + 3] - tile[3]
        low0, low1 = minimum(low0, a), minimum(low1, b)
        low2, low3 = minimum(low2, c), minimum(low3, d)
        low = minimum(minimum(a, b), minimum(c, d))
        slots = where(low < best, slot, slots)
        second = minimum(maximum(low, best), second)
        best = minimum(low, best)

    best, column = low0, fill(PANEL, np.uint32(0))
    for number, low in ((1, low1), (2, low2), (3, low3)):
        column = where(low < best, number, column)
        second = minimum(maximum(low, best), second)
        best = minimum(low, best)
    store(slots + column, found.slots, first)
    store(best + best, found.best, first)
    store(second + second, found.second, first)
