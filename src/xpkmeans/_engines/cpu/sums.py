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
    lane_numbers,
    magnitude,
    to_bits,
    to_float64,
    total,
    vector_of,
    where,
)
from .simd.memory import aligned_zeros, load, round_up, store
from .simd.rows import read

WIDTH = 4
"""The lanes of a vector of sums. A cluster's first holds these totals; its offsets follow."""
SCATTER, WEIGHT, MEMBERS = range(3)

# A sum's error follows its turnover: the magnitudes of all its terms, those that left included.
# While that stays within this factor of a cluster's scatter and weight, it does so for its offsets
# too, by Cauchy-Schwarz.
_MAX_TURNOVER = 2.0**10


class Sums(NamedTuple):
    anchors: Array
    """(k, padded d)."""
    pairs: Array
    """(shards, k, 2, WIDTH + padded d)."""
    turnover: Array
    """(shards, k, WIDTH)."""
    is_double: bool
    """Whether centres are float64."""


def new_sums(anchors: Array, shards: int, is_double: bool) -> Sums:
    k, d = anchors.shape
    width = round_up(d, WIDTH)
    shapes = (k, width), (shards, k, 2, WIDTH + width), (shards, k, WIDTH)
    padded, pairs, turnover = (aligned_zeros(shape, np.float64) for shape in shapes)
    padded[:, :d] = anchors
    return Sums(padded, pairs, turnover, is_double)


@inline
def add_row(
    X: Array, row: int, weight: float, sign: float, sums: Sums, shard: int, cluster: Index
) -> None:
    """With `sign` -1, it takes away exactly the terms that +1 added."""
    d, signed, pair = X.shape[1], sign * weight, sums.pairs[shard, cluster]
    squares = fill(WIDTH, 0.0)
    for column in range(0, d, WIDTH):
        gaps = to_float64(read(WIDTH, X, row, column)) - load(WIDTH, sums.anchors, cluster, column)
        if column + WIDTH > d:
            gaps = where(lane_numbers(WIDTH) < d - column, gaps, 0)
        squares = squares + gaps * gaps
        if sums.is_double:
            _add_exactly(gaps * signed, pair, WIDTH + column)
        else:
            store(load(WIDTH, pair, 0, WIDTH + column) + gaps * signed, pair, 0, WIDTH + column)
    totals = vector_of(total(squares) * signed, signed, sign, 0.0)
    _add_exactly(totals, pair, np.intp(0))
    turnover = load(WIDTH, sums.turnover, shard, cluster, 0) + magnitude(totals)
    store(turnover, sums.turnover, shard, cluster, 0)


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
def add_shards(sums: Sums, summary: Array, is_worn: Array) -> None:
    """Write each cluster's sums over all shards, and whether rounding may have worn them out."""
    shards, k, _, length = sums.pairs.shape
    for cluster in range(k):
        for column in range(0, length, WIDTH):
            high = low = fill(WIDTH, 0.0)
            for shard in range(shards):
                high = high + load(WIDTH, sums.pairs, shard, cluster, 0, column)
                if sums.is_double or column == 0:
                    low = low + load(WIDTH, sums.pairs, shard, cluster, 1, column)
            store(high + low, summary, cluster, column)
        turnover = fill(WIDTH, 0.0)
        for shard in range(shards):
            turnover = turnover + load(WIDTH, sums.turnover, shard, cluster, 0)
        is_small = load(WIDTH, summary, cluster, 0) < turnover * (1 / _MAX_TURNOVER)
        is_worn[cluster] = to_bits(is_small & (lane_numbers(WIDTH) < MEMBERS)) != 0
