"""The search for few or short centres: score them all, with a row in each lane."""

import numpy as np

from ..._namespace import Array
from .block import Block
from .codebook import Codebook, doubled
from .filter import Frame
from .jit import routine
from .shortlist import Shortlist
from .simd.arithmetic import fill, maximum, minimum, where
from .simd.memory import LANES, LINE_WORDS, aligned_zeros, prefetch, store, transpose
from .simd.words import dot_tile
from .tuning import PANEL


def new_columns(book: Codebook) -> Array:
    """Room for a panel of rows, transposed."""
    return aligned_zeros((book.points.shape[1], PANEL), book.points.dtype)


@routine
def search_all(
    block: Block, frame: Frame, book: Codebook, found: Shortlist, count: int, columns: Array
) -> None:
    """Fill in `found` for its first `count` rows.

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
            tile = dot_tile(4, PANEL, columns, book.points, None, slot, frame.rounding.factor)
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
        store(doubled(best, frame), found.best, first)
        store(doubled(second, frame), found.second, first)
