"""The arithmetic of running sums.

A sum is a pair of float64, the second of which collects what rounding drops from the first. It is
thus good to some 100 bits of all that has passed through it, at any n. Offsets do without the
second where centres are float32, since float64 has the bits to spare.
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
    to_bits,
    to_float64,
    total,
    vector_of,
    where,
)
from .simd.memory import aligned_zeros, load, round_up, store
from .simd.primitive import keep_rolled
from .simd.rows import has_double_centers, read, read_inside
from .tasks import Tasks, claim
from .tuning import TASK_CLUSTERS

WIDTH = 4
"""The lanes of a vector of sums."""
# A cluster's cell starts with a pair of totals for the rows that have entered it, and one for those
# that have left. Its offsets follow.
ENTERED, LEFT, _OFFSETS = 0, 2 * WIDTH, 4 * WIDTH
_SCATTER, _WEIGHT, _MEMBERS = range(3)

# A sum's error follows its turnover: the magnitudes of all its terms, those that left included.
# While that stays within this factor of a cluster's scatter and weight, it does so for its offsets
# too, by Cauchy-Schwarz.
_MAX_TURNOVER = 2.0**10


class Totals(NamedTuple):
    """A `Tally` whose columns are padded with zeros to whole vectors."""

    anchors: Array
    offsets: Array
    scatter: Array
    weights: Array
    members: Array
    moved: Array


def new_sums(anchors: Array, shards: int, is_double: bool) -> tuple[Array, Totals]:
    """Cells of nothing by shard and cluster, and the totals that `add_shards` will write."""
    k, d = anchors.shape
    own, offsets = np.zeros((2, k, round_up(d, WIDTH)))
    own[:, :d] = anchors
    cells = aligned_zeros((shards, k, _OFFSETS + own.shape[1] * (1 + is_double)), np.float64)
    return cells, Totals(own, offsets, *np.zeros((3, k)), np.zeros(()))


@inline
def add_row(
    X: Array, row: Index, weight: float, side: Index, anchors: Array, cells: Array, cluster: Index
) -> None:
    """On the `LEFT` side, it takes away exactly the terms that entering added."""
    d, signed = X.shape[1], -weight if side else weight
    # Two sums of squares take turns, so that neither waits for its last addition.
    squares = others = fill(WIDTH, 0.0)
    column = np.intp(0)  # Numba would compile `_add_gaps` again for a literal
    while column + WIDTH < d:
        values = to_float64(read_inside(WIDTH, X, row, column))
        gaps = values - load(WIDTH, anchors, cluster, column)
        _add_gaps(gaps * signed, cells, cluster, column, has_double_centers(X))
        squares, others = others, squares + gaps * gaps
        column += WIDTH
        keep_rolled()
    gaps = to_float64(read(WIDTH, X, row, column)) - load(WIDTH, anchors, cluster, column)
    gaps = where(lane_numbers(WIDTH) < d - column, gaps, 0)
    _add_gaps(gaps * signed, cells, cluster, column, has_double_centers(X))
    scatter = total(squares + others + gaps * gaps) * weight
    _add_exactly(vector_of(scatter, weight, 1.0, 0.0), cells, cluster, side)


@inline
def _add_gaps(terms: Vector, cells: Array, cluster: Index, column: Index, is_double: bool) -> None:
    if is_double:
        _add_exactly(terms, cells, cluster, _OFFSETS + 2 * column)
    else:
        place = _OFFSETS + column
        store(load(WIDTH, cells, cluster, place) + terms, cells, cluster, place)


@inline
def _add_exactly(terms: Vector, cells: Array, cluster: Index, place: Index) -> None:
    """Knuth's two-sum."""
    before = load(WIDTH, cells, cluster, place)
    after = before + terms
    added = after - before
    dropped = (before - (after - added)) + (terms - added)
    store(after, cells, cluster, place)
    store(load(WIDTH, cells, cluster, place + WIDTH) + dropped, cells, cluster, place + WIDTH)


@kernel
def add_shards(cells: Array, totals: Totals, is_stale: Array, tasks: Tasks) -> None:
    """Write each cluster's sums over all shards, and whether it is empty or worn by rounding."""
    (shards, k, length), columns = cells.shape, totals.offsets.shape[1]
    is_double = length > _OFFSETS + columns
    for task in claim(tasks):
        for cluster in range(task * TASK_CLUSTERS, min((task + 1) * TASK_CLUSTERS, k)):
            for column in range(0, columns, WIDTH):
                high = low = fill(WIDTH, 0.0)
                place = _OFFSETS + column * (1 + is_double)
                for shard in range(shards):
                    keep_rolled()
                    high += load(WIDTH, cells, shard, cluster, place)
                    if is_double:
                        low += load(WIDTH, cells, shard, cluster, place + WIDTH)
                store(high + low, totals.offsets, cluster, column)

            high = low = turnover = fill(WIDTH, 0.0)
            for shard in range(shards):
                keep_rolled()
                entered = load(WIDTH, cells, shard, cluster, ENTERED)
                left = load(WIDTH, cells, shard, cluster, LEFT)
                high, turnover = high + (entered - left), turnover + (entered + left)
                low += load(WIDTH, cells, shard, cluster, ENTERED + WIDTH)
                low -= load(WIDTH, cells, shard, cluster, LEFT + WIDTH)
            sums = high + low
            totals.scatter[cluster] = lane(sums, _SCATTER)
            totals.weights[cluster] = lane(sums, _WEIGHT)
            totals.members[cluster] = lane(sums, _MEMBERS)
            is_worn = (sums < turnover / _MAX_TURNOVER) & (lane_numbers(WIDTH) < _MEMBERS)
            is_stale[cluster] = to_bits(is_worn) != 0 or lane(sums, _MEMBERS) == 0
