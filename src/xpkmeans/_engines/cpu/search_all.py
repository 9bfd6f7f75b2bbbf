"""The search for few or short centres: score them all, with a row in each lane."""

from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .block import Block
from .codebook import Codebook
from .filter import INFINITY, Frame
from .jit import routine
from .shortlist import Shortlist
from .simd.arithmetic import fill, maximum, minimum, multiply_add, where
from .simd.memory import LANES, aligned_zeros, prefetch, store, transpose
from .simd.words import dot_tile
from .tuning import PANEL, TILE_CENTERS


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
        for column in range(0, len(columns), LANES):
            if column % (2 * LANES) == LANES:  # once a cache line, if rows are that long
                for place in range(first + PANEL, first + 2 * PANEL):
                    prefetch(block.points, found.rows[np.uint32(place)], column)
            for lane in range(0, PANEL, LANES):
                transpose(block.points, found.rows, first + lane, column, columns, lane)

        best = second = fill(PANEL, INFINITY)
        slots = fill(PANEL, np.uint32(0))
        slot = 0
        while slot < len(book.centers):
            for products in dot_tile(TILE_CENTERS, PANEL, columns, book.points, book.slots, slot):
                scores = multiply_add(products, -2, book.floors[np.uint32(slot)])
                slots = where(scores < best, slot, slots)
                second = minimum(maximum(scores, best), second)
                best = minimum(scores, best)
                slot += 1
        store(slots, found.slots, first)
        store(best, found.best, first)
        store(second, found.second, first)
    return count
