"""The arithmetic of running sums.

Where centres are float64, a sum is a pair of float64, the second of which collects what rounding
drops from the first. It is thus good to some 100 bits of all that has passed through it, at any n.
For float32 centres, one float64 has the bits to spare.
"""

from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .jit import Index, inline, kernel
from .simd.arithmetic import (
    Vector,
    fill,
    lane,
    lane_numbers,
    to_float64,
    total,
    vector_of,
    where,
)
from .simd.memory import aligned_zeros, load, round_up, store
from .simd.primitive import keep_rolled
from .simd.rows import has_double_centers, read, read_inside
from .tasks import Tasks, claim

WIDTH = 4
"""The lanes of a vector of sums."""
# The places of the sums in a cluster's cell. Rows that enter and rows that leave each have one for
# their squares and one for their weight and count. The offsets follow.
ENTERED, LEFT, _OFFSETS = 0, 2 * WIDTH, 4 * WIDTH
_WEIGHT, _MEMBERS = 0, 1

# A sum's error follows its turnover: the magnitudes of all its terms, those that left included.
# While that stays within this factor of a cluster's scatter and weight, it does so for its offsets
# too, by Cauchy-Schwarz.
_MAX_TURNOVER = 2.0**10


class Totals(NamedTuple):
    """The moments of a `Tally`, whose columns are padded with zeros to whole vectors."""

    anchors: Array
    offsets: Array
    scatter: Array
    weights: Array
    members: Array


def new_sums(anchors: Array, shards: int, is_double: bool) -> tuple[Array, Totals]:
    """Cells of nothing by shard and cluster, and the totals that `add_shards` will write."""
    k, d = anchors.shape
    own, offsets = np.zeros((2, k, round_up(d, WIDTH)))
    own[:, :d] = anchors
    cells = aligned_zeros((shards, k, (_OFFSETS + own.shape[1]) << is_double), np.float64)
    scatter, weights, members = np.zeros((3, k))
    return cells, Totals(own, offsets, scatter, weights, members)


@inline
def add_row(
    X: Array, row: Index, weight: float, side: Index, anchors: Array, cells: Array, cluster: Index
) -> None:
    """On the `LEFT` side, it takes away exactly the terms that entering added."""
    d, signed, is_double = X.shape[1], -weight if side else weight, has_double_centers(X)
    # Two sums of squares take turns, so that neither waits for its last addition.
    squares = others = fill(WIDTH, 0.0)
    column = np.intp(0)  # Numba would compile `_add` again for a literal
    while column + WIDTH < d:
        values = to_float64(read_inside(WIDTH, X, row, column))
        gaps = values - load(WIDTH, anchors, cluster, column)
        _add(gaps * signed, cells, cluster, _OFFSETS + column, is_double)
        squares, others = others, squares + gaps * gaps
        column += WIDTH
        keep_rolled()
    gaps = to_float64(read(WIDTH, X, row, column)) - load(WIDTH, anchors, cluster, column)
    gaps = where(lane_numbers(WIDTH) <= (d - 1) % WIDTH, gaps, 0)
    _add(gaps * signed, cells, cluster, _OFFSETS + column, is_double)
    _add((squares + others + gaps * gaps) * weight, cells, cluster, side, is_double)
    _add(vector_of(weight, 1.0, 0.0, 0.0), cells, cluster, side + WIDTH, is_double)


@inline
def _add(terms: Vector, cells: Array, cluster: Index, place: Index, is_double: bool) -> None:
    """To a pair, by Knuth's two-sum."""
    place = 2 * place if is_double else place
    before = load(WIDTH, cells, cluster, place)
    after = before + terms
    store(after, cells, cluster, place)
    if is_double:
        added = after - before
        dropped = (before - (after - added)) + (terms - added)
        store(load(WIDTH, cells, cluster, place + WIDTH) + dropped, cells, cluster, place + WIDTH)


@kernel
def add_shards(cells: Array, totals: Totals, is_stale: Array, tasks: Tasks) -> None:
    """Write each cluster's sums over all shards, and whether it is empty or worn by rounding."""
    columns = totals.offsets.shape[1]
    for cluster in claim(tasks):
        squares, all_squares = _net(cells, cluster, np.intp(ENTERED), columns)
        counts, all_counts = _net(cells, cluster, np.intp(ENTERED + WIDTH), columns)
        totals.scatter[cluster] = scatter = total(squares)
        totals.weights[cluster] = weight = lane(counts, _WEIGHT)
        totals.members[cluster] = members = lane(counts, _MEMBERS)
        is_stale[cluster] = (
            (members == 0)
            | (scatter * _MAX_TURNOVER < total(all_squares))
            | (weight * _MAX_TURNOVER < lane(all_counts, _WEIGHT))
        )
        for column in range(0, columns, WIDTH):
            offsets = _net(cells, cluster, _OFFSETS + column, columns)[0]
            store(offsets, totals.offsets, cluster, column)


@inline
def _net(cells: Array, cluster: Index, place: Index, columns: int) -> tuple[Vector, Vector]:
    """The sum at a place over all shards, less what has left; and with what has left added."""
    is_double = cells.shape[2] > _OFFSETS + columns
    high = low = both = left = fill(WIDTH, 0.0)
    start, has_sides = place << is_double, place < _OFFSETS
    for shard in range(len(cells)):
        keep_rolled()
        entered = load(WIDTH, cells, shard, cluster, start)
        if has_sides:
            left = load(WIDTH, cells, shard, cluster, start + (LEFT << is_double))
        high, both = high + (entered - left), both + (entered + left)
        if is_double:
            low += load(WIDTH, cells, shard, cluster, start + WIDTH)
            if has_sides:
                low -= load(WIDTH, cells, shard, cluster, start + 2 * LEFT + WIDTH)
    return high + low, both
