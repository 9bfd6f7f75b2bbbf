"""The arithmetic of running sums.

A sum is a pair of float64, the second of which collects what rounding drops from the first. It is
thus good to some 100 bits of all that has passed through it, at any n. Offsets do without the
second where centres are float32, since float64 has the bits to spare.
"""

from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from ..protocol import Tally
from .jit import Index, inline, kernel
from .simd.arithmetic import (
    Vector,
    fill,
    lane,
    lane_numbers,
    magnitude,
    to_bits,
    to_float64,
    total,
    vector_of,
    where,
)
from .simd.memory import aligned_zeros, load, round_up, store
from .simd.primitive import keep_rolled
from .simd.rows import read, read_inside

WIDTH = 4
"""The lanes of a vector of sums. A cluster's first holds these totals; its offsets follow."""
_SCATTER, _WEIGHT, _MEMBERS = range(3)

# A sum's error follows its turnover: the magnitudes of all its terms, those that left included.
# While that stays within this factor of a cluster's scatter and weight, it does so for its offsets
# too, by Cauchy-Schwarz.
_MAX_TURNOVER = 2.0**10


class Sums(NamedTuple):
    anchors: Array
    """(k, d)."""
    pairs: Array
    """(shards, k, 2, WIDTH + padded d)."""
    turnover: Array
    """(shards, k, WIDTH)."""
    is_double: bool
    """Whether centres are float64."""


def new_sums(anchors: Array, shards: int, is_double: bool) -> tuple[Sums, Tally]:
    """Sums of nothing, and the tally that `add_shards` will write."""
    k, d = anchors.shape
    own, offsets = np.zeros((2, k + WIDTH, d))[:, :k]  # spare rows take the overrun of vectors
    own[:] = anchors
    pairs = aligned_zeros((shards, k, 2, WIDTH + round_up(d, WIDTH)), np.float64)
    sums = Sums(own, pairs, aligned_zeros((shards, k, WIDTH), np.float64), is_double)
    scatter, weights, members = np.zeros((3, k))
    return sums, Tally(own, offsets, scatter, weights, members, np.zeros(()))


@inline
def add_row(
    X: Array, row: int, weight: float, sign: float, sums: Sums, shard: int, cluster: Index
) -> None:
    """With `sign` -1, it takes away exactly the terms that +1 added."""
    d, signed, pair = X.shape[1], sign * weight, sums.pairs[shard, cluster]
    # Two sums of squares take turns, so that neither waits for its last addition.
    squares = others = fill(WIDTH, 0.0)
    column = np.intp(0)  # Numba would compile `_add_gaps` again for a literal
    while column + WIDTH < d:
        values = to_float64(read_inside(WIDTH, X, row, column))
        gaps = values - load(WIDTH, sums.anchors, cluster, column)
        squares, others = others, squares + _add_gaps(gaps, signed, pair, column, sums.is_double)
        column += WIDTH
        keep_rolled()
    gaps = to_float64(read(WIDTH, X, row, column)) - load(WIDTH, sums.anchors, cluster, column)
    gaps = where(lane_numbers(WIDTH) < d - column, gaps, 0)
    squares = squares + others + _add_gaps(gaps, signed, pair, column, sums.is_double)
    totals = vector_of(total(squares) * signed, signed, sign, 0.0)
    _add_exactly(totals, pair, np.intp(0))
    turnover = load(WIDTH, sums.turnover, shard, cluster, 0) + magnitude(totals)
    store(turnover, sums.turnover, shard, cluster, 0)


@inline
def _add_gaps(gaps: Vector, signed: float, pair: Array, column: Index, is_double: bool) -> Vector:
    """Add to the offsets, and return the squares."""
    if is_double:
        _add_exactly(gaps * signed, pair, WIDTH + column)
    else:
        store(load(WIDTH, pair, 0, WIDTH + column) + gaps * signed, pair, 0, WIDTH + column)
    return gaps * gaps


@inline
def _add_exactly(terms: Vector, pair: Array, column: Index) -> None:
    """Knuth's two-sum."""
    before = load(WIDTH, pair, 0, column)
    after = before + terms
    added = after - before
    dropped = (before - (after - added)) + (terms - added)
    store(after, pair, 0, column)
    store(load(WIDTH, pair, 1, column) + dropped, pair, 1, column)


@kernel
def add_shards(sums: Sums, tally: Tally, is_stale: Array) -> bool:
    """Write each cluster's sums over all shards, and whether it is empty or worn out by rounding.

    Returns whether any is.
    """
    shards, k, _, length = sums.pairs.shape
    is_any_stale = False
    for cluster in range(k):
        totals = turnover = fill(WIDTH, 0.0)
        for column in range(0, length, WIDTH):
            high = low = fill(WIDTH, 0.0)
            for shard in range(shards):
                keep_rolled()
                high = high + load(WIDTH, sums.pairs, shard, cluster, 0, column)
                if sums.is_double or column == 0:
                    low = low + load(WIDTH, sums.pairs, shard, cluster, 1, column)
            if column:
                store(high + low, tally.offsets, cluster, column - WIDTH)
            else:
                totals = high + low
        for shard in range(shards):
            turnover = turnover + load(WIDTH, sums.turnover, shard, cluster, 0)
        tally.scatter[cluster] = lane(totals, _SCATTER)
        tally.weights[cluster] = lane(totals, _WEIGHT)
        tally.members[cluster] = lane(totals, _MEMBERS)
        is_worn = (totals < turnover * (1 / _MAX_TURNOVER)) & (lane_numbers(WIDTH) < _MEMBERS)
        is_stale[cluster] = to_bits(is_worn) != 0 or tally.members[cluster] == 0
        is_any_stale |= is_stale[cluster]
    return is_any_stale
