"""Each cluster's moments, changed only by the rows that enter or leave it.

Rows fall into shards by the shape alone, and each cluster of a shard takes its rows in order, so
the number of threads cannot change a bit.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._data import chunks
from ..._namespace import Array
from .jit import entry_point, kernel
from .plan import reading_work, shards_for
from .pool import Job, Tasks, bind, claim, share, threads_for
from .simd.arithmetic import fill
from .simd.memory import SWEEP, append_lanes, load
from .simd.rows import prefetch_row
from .sums import Sums, add_row, add_shards, new_sums
from .tuning import BLOCK_ROWS, PREFETCH_ROWS, ROUND_VALUES, TYPICAL_MOVES

_NO_LABEL = np.int32(-1)


class _Transfer(NamedTuple):
    counts: Array
    """(parts, shards): the rows that each task saw move."""
    rounds: list[list[Job]]


class Moments:
    """Keeps `tally` true to the labels, but for its `moved`."""

    def __init__(
        self,
        X: Array,
        weights: Array,
        labels: Array,
        previous: Array,
        anchors: Array,
        is_double: bool,
        spare: int,
    ) -> None:
        """`weights` is empty if all rows weigh the same. The labels are followed as they change."""
        (n, d), k = X.shape, len(anchors)
        self._X, self._weights, self._labels, self._previous = X, weights, labels, previous
        self._sums, self.tally = new_sums(anchors, shards_for(n, d, k, spare), is_double)
        self._work = reading_work(n, d)
        self._lists = np.zeros((threads_for(self._work), 2, 2 * BLOCK_ROWS + SWEEP), np.uint32)
        self._everyone, self._is_stale = np.ones(k, bool), np.zeros(k, bool)
        self._following: _Transfer | None = None
        state = self._sums, self.tally, self._is_stale
        self._add_shards = partial(entry_point(add_shards, None, *state), *state)
        self._sum(self._everyone)
        self._add_shards()

    def follow(self, centers: Array) -> int:
        """Move the rows whose labels differ from the previous, and return their number.

        Clusters that are empty or worn start afresh, anchored at their `centers`.
        """
        sums, is_stale = self._sums, self._is_stale
        if self._following is None:
            threads = threads_for(int(self._work * TYPICAL_MOVES))
            self._following = self._prepare(self._everyone, self._previous, threads)
        moved = self._run(self._following)
        if self._add_shards():
            sums.pairs[:, is_stale] = sums.turnover[:, is_stale] = 0
            sums.anchors[is_stale] = centers[is_stale]
            if (is_worn := is_stale & (self.tally.members > 0)).any():
                self._sum(is_worn)
            self._add_shards()
        return moved

    def _sum(self, is_wanted: Array) -> None:
        self._run(self._prepare(is_wanted, self._labels[:0], len(self._lists)))

    def _prepare(self, is_wanted: Array, previous: Array, threads: int) -> _Transfer:
        """To update the wanted clusters. With an empty `previous`, every row is new to its own."""
        X, (shards, k) = self._X, self._sums.pairs.shape[:2]
        # Where shards are too few to keep the threads busy, each is divided by cluster as well.
        counts = np.zeros((min(k, -(-(2 * threads - 1) // shards)), shards), np.int64)
        shared = X, self._weights, self._labels, previous, self._sums, is_wanted, counts
        rounds = [
            [
                bind(_transfer_rows, X.dtype, *shared, rows.start, rows.stop, lists)
                for lists in self._lists[:threads]
            ]
            for rows in chunks(len(X), ROUND_VALUES // X.shape[1])
        ]
        return _Transfer(counts, rounds)

    def _run(self, transfer: _Transfer) -> int:
        moved = 0
        for jobs in transfer.rounds:
            share(transfer.counts.size, self._work, jobs)
            moved += sum(transfer.counts.tolist()[0])
        return moved


@kernel
def _transfer_rows(
    X: Array,
    weights: Array,
    labels: Array,
    previous: Array,
    sums: Sums,
    is_wanted: Array,
    counts: Array,
    start: int,
    stop: int,
    lists: Array,
    tasks: Tasks,
) -> None:
    """A task takes one shard of the rows from `start` to `stop`, and one part of the clusters."""
    (parts, shards), moved, events = counts.shape, lists[0], lists[1]
    for task in claim(tasks):
        shard, part = task // parts, task % parts
        low, high = len(is_wanted) * part // parts, len(is_wanted) * (part + 1) // parts
        counts[part, shard] = 0
        end = start + (stop - start) * (shard + 1) // shards
        for first in range(start + (stop - start) * shard // shards, end, BLOCK_ROWS):
            n_moved = 0
            for row in range(first, min(first + BLOCK_ROWS, end), SWEEP):
                before = load(SWEEP, previous, row) if len(previous) else fill(SWEEP, _NO_LABEL)
                has_moved = load(SWEEP, labels, row) != before
                n_moved = append_lanes(moved, n_moved, has_moved, row - first)
            while n_moved and first + moved[n_moved - 1] >= end:
                n_moved -= 1
            counts[part, shard] += n_moved

            # An event is twice the row, plus 1 if it leaves. Listing them spares the loop below
            # a branch that is hard to predict, and tells it what to prefetch.
            n_events = np.uint32(0)
            for offset in moved[:n_moved]:
                for leaves in range(2 if len(previous) else 1):
                    cluster = (previous if leaves else labels)[first + offset]
                    events[n_events] = 2 * offset + leaves
                    is_ours = (low <= cluster) & (cluster < high) & is_wanted[cluster]
                    n_events = np.uint32(n_events + is_ours)
            for place in range(n_events):
                prefetch_row(X, first + events[place + PREFETCH_ROWS] // 2)
                row, leaves = first + events[place] // 2, events[place] % 2
                cluster = np.uint32((previous if leaves else labels)[row])
                weight = weights[row] if len(weights) else 1.0
                if weight > 0:
                    add_row(X, row, weight, 1.0 - 2 * leaves, sums, shard, cluster)
