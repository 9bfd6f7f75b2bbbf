"""Each cluster's running sums, changed only by the rows that enter or leave it.

A sum is a pair of float64, the second of which collects what rounding drops from the first. It is
thus good to some 100 bits of all that has passed through it, at any n. Rows fall into shards by the
shape alone, and each cluster of a shard takes its rows in order, so threads cannot change a bit.
"""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ..._data import chunks
from ..._namespace import Array
from ..protocol import Tally
from . import tuning
from .jit import inline, kernel
from .plan import reading_work
from .pool import Tasks, claim, share, threads_for
from .simd.arithmetic import (
    Vector,
    fill,
    lane_numbers,
    magnitude,
    to_float64,
    total,
    vector_of,
    where,
)
from .simd.memory import LANES, SWEEP, aligned_zeros, append_lanes, load, round_up, store
from .simd.rows import prefetch_row, read
from .tuning import PREFETCH_ROWS

_WIDTH = 4
"""The lanes of a vector of sums. The first vector holds the three totals below."""
_SCATTER, _WEIGHT, _MEMBERS = range(3)
# A sum is taken afresh once this many times its value has passed through it.
_MAX_TURNOVER = 2.0**10
_BATCH_ROWS = 4096
_NOBODY = -1


class _Sums(NamedTuple):
    anchors: Array
    pairs: Array
    """(shards, k, 2, totals and padded offsets)."""
    turnover: Array
    """(shards, k, totals): the magnitudes of all that was ever added."""
    is_double: bool


class Moments:
    def __init__(self, X: Array, weights: Array, anchors: Array, is_double: bool) -> None:
        """`weights` is empty if all rows weigh the same."""
        (n, d), k = X.shape, len(anchors)
        width = round_up(d, _WIDTH)
        shards = min(tuning.MAX_SHARDS, tuning.SHARD_SUMS // (k * width), n // tuning.SHARD_ROWS)
        shards = max(shards, 1)
        self._X, self._weights = X, weights
        self._sums = _Sums(
            aligned_zeros((k, width), np.float64),
            aligned_zeros((shards, k, 2, _WIDTH + width), np.float64),
            aligned_zeros((shards, k, _WIDTH), np.float64),
            is_double,
        )
        self._anchors = self._sums.anchors[:, :d]
        self._anchors[:] = anchors

    def add_all(self, labels: Array) -> None:
        self._transfer(labels, labels[:0], np.ones(len(self._anchors), bool))

    def move(self, labels: Array, previous: Array, centers: Array) -> int:
        """Follow the rows whose labels have changed, and return their number."""
        moved = self._transfer(labels, previous, np.ones(len(centers), bool))
        totals = self._totals()
        turnover = self._sums.turnover.sum(axis=0)
        is_empty = totals[:, _MEMBERS] == 0
        is_worn = (turnover / _MAX_TURNOVER > totals)[:, :_MEMBERS].any(axis=1) & ~is_empty
        (cleared,) = np.nonzero(is_worn | is_empty)
        if len(cleared):
            self._sums.pairs[:, cleared] = self._sums.turnover[:, cleared] = 0
            self._anchors[cleared] = centers[cleared]
        if is_worn.any():
            self._transfer(labels, labels[:0], is_worn)
        return moved

    def tally(self, moved: int) -> Tally:
        totals, pairs, d = self._totals(), self._sums.pairs, self._X.shape[1]
        terms = pairs[:, :, : 2 if self._sums.is_double else 1, _WIDTH : _WIDTH + d]
        offsets = reduce(
            np.add, np.moveaxis(reduce(np.add, terms), 1, 0)
        )  # a lone term is not copied
        columns = totals[:, _SCATTER], totals[:, _WEIGHT], totals[:, _MEMBERS]
        return Tally(self._anchors, offsets, *columns, np.array(float(moved)))

    def _totals(self) -> Array:
        totals = self._sums.pairs[..., :_WIDTH].sum(axis=0)
        return totals[:, 0] + totals[:, 1]

    def _transfer(self, labels: Array, previous: Array, is_wanted: Array) -> int:
        """Update the wanted clusters. If `previous` is empty, every row is new to its cluster."""
        (n, d), (shards, k) = self._X.shape, self._sums.pairs.shape[:2]
        moved = 0
        for rows in chunks(n, tuning.ROUND_VALUES // d):
            work = reading_work(rows.stop - rows.start, d)
            threads = threads_for(work // 8 if len(previous) else work)
            # Where shards are too few for the threads, each is divided by cluster as well.
            parts = min(k, -(-(2 * threads - 1) // shards))
            owners = np.where(is_wanted, np.arange(k) * parts // k, _NOBODY)
            counts = np.zeros((shards, parts), np.int64)
            shared = (self._X, self._weights, labels, previous, rows.start, rows.stop, self._sums)
            batches = np.zeros((threads, 2, 2 * _BATCH_ROWS + 2 * LANES), np.uint32)
            jobs = [partial(_transfer_rows, *shared, owners, counts, *batch) for batch in batches]
            share(counts.size, work, jobs)
            moved += int(counts[:, 0].sum())
        return moved


@kernel
def _transfer_rows(
    X: Array,
    weights: Array,
    labels: Array,
    previous: Array,
    start: int,
    stop: int,
    sums: _Sums,
    owners: Array,
    counts: Array,
    moved: Array,
    events: Array,
    tasks: Tasks,
) -> None:
    """A task takes one shard of the rows, and those clusters whose owner is its part."""
    shards, parts = counts.shape
    for task in claim(tasks):
        shard, part = task // parts, task % parts
        end = start + (stop - start) * (shard + 1) // shards
        for first in range(start + (stop - start) * shard // shards, end, _BATCH_ROWS):
            n_moved = 0
            for row in range(first, min(first + _BATCH_ROWS, end), SWEEP):
                has_moved = lane_numbers(SWEEP) < min(end - row, SWEEP)
                if len(previous):
                    has_moved = has_moved & (load(SWEEP, labels, row) != load(SWEEP, previous, row))
                n_moved = append_lanes(moved, n_moved, has_moved, row - first)
            counts[shard, part] += n_moved

            # An event is twice the row, plus 1 if it leaves. Listing them spares the loop below
            # a branch that is hard to predict, and tells it what to prefetch.
            n_events = np.uint32(0)
            for offset in moved[:n_moved]:
                for leaves in range(2 if len(previous) else 1):
                    cluster = (previous if leaves else labels)[first + offset]
                    events[n_events] = 2 * offset + leaves
                    n_events = np.uint32(n_events + (owners[cluster] == part))
            for place in range(n_events):
                prefetch_row(X, first + events[place + PREFETCH_ROWS] // 2)
                row, leaves = first + events[place] // 2, events[place] % 2
                cluster = (previous if leaves else labels)[row]
                weight = weights[row] if len(weights) else 1.0
                if weight > 0:
                    _add_row(X, row, weight, 1.0 - 2 * leaves, sums, shard, cluster)


@inline
def _add_row(
    X: Array, row: int, weight: float, sign: float, sums: _Sums, shard: int, cluster: int
) -> None:
    d, signed = X.shape[1], sign * weight
    squares = fill(_WIDTH, 0.0)
    for column in range(0, d, _WIDTH):
        gaps = to_float64(read(_WIDTH, X, row, column)) - load(
            _WIDTH, sums.anchors, cluster, column
        )
        if column + _WIDTH > d:
            gaps = where(lane_numbers(_WIDTH) < d - column, gaps, 0)
        squares = squares + gaps * gaps
        place = _WIDTH + column
        if sums.is_double:
            _add_exactly(gaps * signed, sums.pairs, shard, cluster, place)
        else:
            offsets = load(_WIDTH, sums.pairs, shard, cluster, 0, place) + gaps * signed
            store(offsets, sums.pairs, shard, cluster, 0, place)
    totals = vector_of(total(squares) * signed, signed, sign, 0.0)
    _add_exactly(totals, sums.pairs, shard, cluster, 0)
    turnover = load(_WIDTH, sums.turnover, shard, cluster, 0) + magnitude(totals)
    store(turnover, sums.turnover, shard, cluster, 0)


@inline
def _add_exactly(terms: Vector, pairs: Array, shard: int, cluster: int, column: int) -> None:
    """Knuth's two-sum."""
    before = load(_WIDTH, pairs, shard, cluster, 0, column)
    after = before + terms
    added = after - before
    dropped = (before - (after - added)) + (terms - added)
    store(after, pairs, shard, cluster, 0, column)
    store(
        load(_WIDTH, pairs, shard, cluster, 1, column) + dropped, pairs, shard, cluster, 1, column
    )
