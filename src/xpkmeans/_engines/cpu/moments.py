"""Each cluster's moments, changed only by the rows that enter or leave it.

Rows fall into shards by the shape alone, and each cluster of a shard takes its rows in order, so
the number of threads cannot change a bit.
"""

from functools import partial

import numpy as np

from ..._data import chunks
from ..._namespace import Array
from ..protocol import Tally
from .jit import kernel
from .plan import reading_work, shards_for
from .pool import Tasks, claim, share, threads_for
from .simd.arithmetic import lane_numbers
from .simd.memory import SWEEP, append_lanes, load
from .simd.rows import prefetch_row
from .sums import MEMBERS, SCATTER, WEIGHT, WIDTH, Sums, add_row, add_shards, new_sums
from .tuning import BLOCK_ROWS, PREFETCH_ROWS, ROUND_VALUES, TYPICAL_MOVES


class Moments:
    def __init__(
        self, X: Array, weights: Array, labels: Array, anchors: Array, is_double: bool, spare: int
    ) -> None:
        """`weights` is empty if all rows weigh the same. `labels` is followed as it changes."""
        (n, d), k = X.shape, len(anchors)
        self._X, self._weights, self._labels = X, weights, labels
        self._sums = new_sums(anchors, shards_for(n, d, k, spare), is_double)
        self._summary = np.empty((k, self._sums.pairs.shape[-1]))
        self._everyone, self._is_worn = np.ones(k, bool), np.zeros(k, bool)
        self._work = reading_work(n, d)
        self._lists = np.zeros((threads_for(self._work), 2, 2 * BLOCK_ROWS + SWEEP), np.uint32)
        self._transfer(self._everyone)

    def follow(self, previous: Array, centers: Array) -> int:
        """Move the rows whose labels differ from `previous`, and return their number.

        Clusters that are empty or worn start afresh, anchored at their `centers`.
        """
        moved = self._transfer(self._everyone, previous)
        is_empty = self._summary[:, MEMBERS] == 0
        (fresh,) = np.nonzero(self._is_worn | is_empty)
        if len(fresh):
            self._sums.pairs[:, fresh] = self._sums.turnover[:, fresh] = self._summary[fresh] = 0
            self._sums.anchors[fresh, : centers.shape[1]] = centers[fresh]
            if (is_wanted := self._is_worn & ~is_empty).any():
                self._transfer(is_wanted)
        return moved

    def tally(self, moved: int) -> Tally:
        summary, d = self._summary, self._X.shape[1]
        anchors, offsets = self._sums.anchors[:, :d], summary[:, WIDTH : WIDTH + d]
        totals = summary[:, SCATTER], summary[:, WEIGHT], summary[:, MEMBERS]
        return Tally(anchors, offsets, *totals, np.array(float(moved)))

    def _transfer(self, is_wanted: Array, previous: Array | None = None) -> int:
        """Update the wanted clusters. With no `previous`, every row is new to its cluster."""
        (n, d), (shards, k) = self._X.shape, self._sums.pairs.shape[:2]
        work = self._work if previous is None else int(self._work * TYPICAL_MOVES)
        threads = threads_for(work)
        # Where shards are too few to keep the threads busy, each is divided by cluster as well.
        counts = np.zeros((shards, min(k, -(-(2 * threads - 1) // shards))), np.int64)
        previous = self._labels[:0] if previous is None else previous
        shared = self._X, self._weights, self._labels, previous, self._sums, is_wanted, counts
        for rows in chunks(n, ROUND_VALUES // d):
            job = partial(_transfer_rows, *shared, rows.start, rows.stop)
            share(counts.size, work, [partial(job, lists) for lists in self._lists[:threads]])
        add_shards(self._sums, self._summary, self._is_worn)
        return sum(counts[:, 0].tolist())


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
    (shards, parts), moved, events = counts.shape, lists[0], lists[1]
    for task in claim(tasks):
        shard, part = task // parts, task % parts
        low, high = len(is_wanted) * part // parts, len(is_wanted) * (part + 1) // parts
        end = start + (stop - start) * (shard + 1) // shards
        for first in range(start + (stop - start) * shard // shards, end, BLOCK_ROWS):
            n_moved = 0
            for row in range(first, min(first + BLOCK_ROWS, end), SWEEP):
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
                    is_ours = (low <= cluster) & (cluster < high) & is_wanted[cluster]
                    n_events = np.uint32(n_events + is_ours)
            for place in range(n_events):
                prefetch_row(X, first + events[place + PREFETCH_ROWS] // 2)
                row, leaves = first + events[place] // 2, events[place] % 2
                cluster = np.uint32((previous if leaves else labels)[row])
                weight = weights[row] if len(weights) else 1.0
                if weight > 0:
                    add_row(X, row, weight, 1.0 - 2 * leaves, sums, shard, cluster)
