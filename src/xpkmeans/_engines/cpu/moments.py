"""Each cluster's moments, changed only by the rows that enter or leave it.

Rows fall into shards by the shape alone, and each cluster of a shard takes its rows in order, so
the number of threads cannot change a bit.
"""

from typing import NamedTuple

import numpy as np

from ..._data import chunks
from ..._namespace import Array
from ..protocol import Tally
from .jit import inline, kernel
from .plan import cluster_job, parts_for, reading_work, shards_for
from .pool import Job, bind, run, threads_for
from .shortlist import rows_ahead
from .simd.arithmetic import minimum
from .simd.memory import SWEEP, append_lanes, load
from .simd.primitive import keep_rolled
from .simd.rows import DOUBLE_DTYPES, prefetch_row
from .sums import ENTERED, LEFT, add_row, add_shards, new_sums
from .tasks import Tasks, claim
from .tuning import BLOCK_ROWS, ROUND_VALUES


class Rows(NamedTuple):
    X: Array
    weights: Array
    """Empty if all rows weigh the same."""
    labels: Array
    previous: Array


class _Request(NamedTuple):
    is_afresh: Array
    """(1,): whether every row enters its cluster, and not only those that have moved."""
    is_wanted: Array
    """(k,): the clusters to update."""


class Moments:
    """Its `jobs` move the rows whose labels differ from the previous, and write the `totals`."""

    def __init__(self, rows: Rows, anchors: Array, spare: int) -> None:
        (n, d), k = rows.X.shape, len(anchors)
        shards, work = shards_for(n, d, k, spare), reading_work(n, d)
        threads = threads_for(work, is_repeated=True)
        cells, totals = new_sums(anchors, shards, rows.X.dtype in DOUBLE_DTYPES)
        self._cells, self.totals = cells, totals
        self.tally = Tally(totals.anchors[:, :d], totals.offsets[:, :d], *totals[2:], np.zeros(()))
        self.is_stale = np.empty(k, bool)
        self._request = _Request(np.ones(1, bool), np.ones(k, bool))

        rounds, parts = list(chunks(n, ROUND_VALUES // d)), parts_for(d, k, shards, threads)
        self.moves = np.zeros(len(rounds) * shards)
        """They add up to the number of rows that last moved."""
        lists = np.zeros((threads, BLOCK_ROWS + SWEEP), np.uint32)
        self.jobs = []
        for span, moves in zip(rounds, self.moves.reshape(-1, shards), strict=True):
            shared = rows, span.start, span.stop, self._request, totals.anchors, cells, moves
            calls = [bind(_transfer_rows, rows.X.dtype, *shared, own) for own in lists]
            self.jobs.append(Job(shards * parts, work // len(rounds), calls))
        adding = bind(add_shards, None, cells, totals, self.is_stale)
        self.jobs.append(cluster_job(k, d * shards, adding))
        run(*self.jobs)
        self._request.is_afresh[0] = False

    def mend(self, centers: Array) -> bool:
        """Start the clusters that are empty or worn afresh, anchored at their `centers`, if any."""
        if not np.count_nonzero(self.is_stale):
            return False
        is_stale, (is_afresh, is_wanted) = self.is_stale, self._request
        self._cells[:, is_stale] = 0
        self.tally.anchors[is_stale] = centers[is_stale]
        is_afresh[0], is_wanted[:] = True, is_stale & (self.tally.members > 0)
        run(*(self.jobs if is_wanted.any() else self.jobs[-1:]))
        is_afresh[0], is_wanted[:] = False, True
        return True


@kernel
def _transfer_rows(
    rows: Rows,
    start: int,
    stop: int,
    request: _Request,
    anchors: Array,
    cells: Array,
    moves: Array,
    listed: Array,
    tasks: Tasks,
) -> None:
    """A task takes one shard of the rows from `start` to `stop`, and one part of the clusters.

    Unless it sums afresh, `moves` receives the number of rows that moved in each shard.
    """
    (X, weights, labels, previous), (shards, k, _) = rows, cells.shape
    parts, ahead = tasks.length // shards, rows_ahead(X)
    for task in claim(tasks):
        shard, part = task // parts, task % parts
        low, high, own = k * part // parts, k * (part + 1) // parts, cells[shard]
        is_afresh, n_moved = request.is_afresh[0], 0
        end = start + (stop - start) * (shard + 1) // shards
        for first in range(start + (stop - start) * shard // shards, end, BLOCK_ROWS):
            count = _list_moves(rows, first, minimum(end - first, BLOCK_ROWS), is_afresh, listed)
            n_moved += count
            for place in range(count):
                later = np.uint64(first + listed[np.uint32(minimum(place + ahead, count - 1))])
                if parts == 1 or low <= labels[later] < high or low <= previous[later] < high:
                    prefetch_row(X, later)
                row = np.uint64(first + listed[np.uint32(place)])
                weight = weights[row] if len(weights) else 1.0
                side, cluster = np.intp(ENTERED), np.uint32(labels[row])
                while weight > 0:
                    keep_rolled()
                    if low <= cluster < high and request.is_wanted[cluster]:
                        add_row(X, row, weight, side, anchors, own, cluster)
                    if is_afresh or side == LEFT:
                        break
                    side, cluster = np.intp(LEFT), np.uint32(previous[row])
        if not is_afresh:
            moves[shard] = n_moved


@inline
def _list_moves(rows: Rows, first: int, length: int, takes_all: bool, listed: Array) -> int:
    """As offsets from `first`. Returns their number."""
    count = 0
    for offset in range(0, length, SWEEP):
        keep_rolled()
        labels = load(SWEEP, rows.labels, first + offset)
        before = labels + 1 if takes_all else load(SWEEP, rows.previous, first + offset)
        count = append_lanes(listed, count, labels != before, offset)
    while count and listed[count - 1] >= length:
        count -= 1
    return count
