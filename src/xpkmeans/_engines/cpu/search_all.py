"""The search for few or short centres: score them all, with a row in each lane."""

from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .bounds import Block, root_below
from .codebook import Codebook
from .filter import INFINITY, ZERO, Frame, coordinates, floor
from .jit import inline, routine
from .shortlist import Shortlist, pad
from .simd.arithmetic import Vector, fill, maximum, minimum, multiply_add, where
from .simd.memory import LANES, aligned_zeros, load, prefetch, round_up, scatter, store, transpose
from .simd.tile import dot_tile
from .tuning import PANEL, TILE_CENTERS


class AllScratch(NamedTuple):
    square: Array
    columns: Array
    """(padded d, PANEL): a panel of rows, transposed."""
    scores: Array
    """(slots, PANEL) if each centre has a bound of its own; else empty."""


def new_all_scratch(d: int, k: int, group_size: int) -> AllScratch:
    return AllScratch(
        aligned_zeros((LANES, LANES)),
        aligned_zeros((round_up(d, LANES), PANEL)),
        aligned_zeros((round_up(k, PANEL) if group_size == 1 else 0, PANEL)),
    )


@routine
def search_all(
    block: Block, frame: Frame, book: Codebook, found: Shortlist, count: int, scratch: AllScratch
) -> int:
    """Fill in `found` for its first `count` rows, and return `count`."""
    k, d = book.centers.shape
    columns = scratch.columns[:d]
    pad(found.rows, count)
    for first in range(0, count, PANEL):
        norms = _pack_panel(block.X, found.rows, first, frame, scratch)
        best = second = fill(PANEL, INFINITY)
        slots = fill(PANEL, np.uint32(0))
        slot = 0
        while slot < k:
            for products in dot_tile(TILE_CENTERS, PANEL, columns, book.points, book.slots, slot):
                scores = multiply_add(products, -2, book.floors[np.uint32(slot)])
                slots = where(scores < best, slot, slots)
                second = minimum(maximum(scores, best), second)
                best = minimum(best, scores)
                if len(scratch.scores):
                    store(scores, scratch.scores, slot, 0)
                slot += 1
        store(slots, found.slots, first)
        store(best, found.best, first)
        store(second, found.second, first)
        store(norms, found.norms, first)

        if len(scratch.scores):
            rows, floors = load(PANEL, found.rows, first), floor(norms, frame)
            for slot in range(k):
                lower = root_below(load(PANEL, scratch.scores, slot, 0) + floors)
                scatter(lower, block.lower, fill(PANEL, slot), rows)
    return count


@inline
def _pack_panel(X: Array, rows: Array, first: int, frame: Frame, scratch: AllScratch) -> Vector:
    """Transpose PANEL rows into `scratch.columns`, and return their squared norms."""
    d = X.shape[1]
    norms = fill(PANEL, ZERO)
    for column in range(0, d, LANES):
        for left in range(0, PANEL, LANES):
            for lane in range(LANES):
                place = np.uint32(first + left + lane)
                prefetch(X, rows[place + PANEL], column)
                store(coordinates(X, rows[place], column, frame), scratch.square, lane, 0)
            transpose(scratch.square, scratch.columns, column, left)
        squares = fill(PANEL, ZERO)
        for line in range(column, min(column + LANES, d)):
            values = load(PANEL, scratch.columns, line, 0)
            squares = multiply_add(values, values, squares)
        norms = norms + squares
    return norms
