"""The cluster statistics, updated only by the rows that enter or leave a cluster.

Rows are divided into shards by the shape alone, and each cluster of a shard takes its rows in
order, so the number of threads cannot change a bit.

Where centres are float64, each sum is compensated by a second float64, which makes it good to some
100 bits of all that has passed through it. For float32 centres, one float64 is enough.
"""

from typing import NamedTuple

import numpy as np

from ..._ops.namespace import Array, chunks
from ..._runtime.jit import Index, inline, kernel
from ..._runtime.simd.arithmetic import (
    Vector,
    fill,
    lane,
    lane_numbers,
    minimum,
    to_float64,
    total,
    vector_of,
    where,
)
from ..._runtime.simd.memory import (
    DOUBLE_DTYPES,
    SWEEP,
    aligned_zeros,
    append_lanes,
    has_double_centers,
    load,
    prefetch_row,
    read,
    read_inside,
    round_up,
    rows_ahead,
    store,
)
from ..._runtime.simd.primitive import keep_rolled
from ..._runtime.threads import Job, Tasks, bind, claim, run, threads_for
from ..base import ClusterStats
from .tuning import BLOCK_ROWS, ROUND_VALUES, cluster_job, parts_for, reading_work, shards_for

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


class PaddedStatistics(NamedTuple):
    """The cluster statistics, with columns padded with zeros to whole vectors."""

    anchors: Array
    offsets: Array
    scatter: Array
    weights: Array
    members: Array


def new_sums(anchors: Array, shards: int, is_double: bool) -> tuple[Array, PaddedStatistics]:
    """Zeroed cells by shard and cluster, and the totals that `add_shards` will write."""
    k, d = anchors.shape
    own, offsets = np.zeros((2, k, round_up(d, WIDTH)))
    own[:, :d] = anchors
    cells = aligned_zeros((shards, k, (_OFFSETS + own.shape[1]) << is_double), np.float64)
    scatter, weights, members = np.zeros((3, k))
    return cells, PaddedStatistics(own, offsets, scatter, weights, members)


@inline
def add_row(
    X: Array, row: Index, weight: float, side: Index, anchors: Array, cells: Array, cluster: Index
) -> None:
    """Add a row to a cluster's cell. On the `LEFT` side, subtract exactly the same terms."""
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
    """Add to a sum; if `is_double`, by Knuth's two-sum, which keeps the rounding error."""
    place = 2 * place if is_double else place
    before = load(WIDTH, cells, cluster, place)
    after = before + terms
    store(after, cells, cluster, place)
    if is_double:
        added = after - before
        dropped = (before - (after - added)) + (terms - added)
        store(load(WIDTH, cells, cluster, place + WIDTH) + dropped, cells, cluster, place + WIDTH)


@kernel
def add_shards(cells: Array, totals: PaddedStatistics, is_stale: Array, tasks: Tasks) -> None:
    """Add up the shards for each cluster, and flag it if it is empty or has lost accuracy."""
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
    """At one place of a cell, over all shards: (entered - left, entered + left)."""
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


class LabelledRows(NamedTuple):
    X: Array
    weights: Array
    """Empty if all rows weigh the same."""
    labels: Array
    previous: Array


class _Selection(NamedTuple):
    is_afresh: Array
    """(1,): whether every row enters its cluster, and not only those that have moved."""
    is_wanted: Array
    """(k,): the clusters to update."""


class CpuAccumulator:
    """Keeps the cluster statistics. Its `jobs` move the rows whose label has changed."""

    def __init__(self, rows: LabelledRows, anchors: Array, spare: int) -> None:
        (n, d), k = rows.X.shape, len(anchors)
        shards, work = shards_for(n, d, k, spare), reading_work(n, d)
        threads = threads_for(work, is_repeated=True)
        cells, totals = new_sums(anchors, shards, rows.X.dtype in DOUBLE_DTYPES)
        self._cells, self.totals = cells, totals
        self.stats = ClusterStats(
            totals.anchors[:, :d], totals.offsets[:, :d], *totals[2:], np.zeros(())
        )
        self.is_stale = np.empty(k, bool)
        self._selection = _Selection(np.ones(1, bool), np.ones(k, bool))

        rounds, parts = list(chunks(n, ROUND_VALUES // d)), parts_for(d, k, shards, threads)
        self.moves = np.zeros(len(rounds) * shards)
        """The rows that last changed cluster, by round and shard."""
        lists = np.zeros((threads, BLOCK_ROWS + SWEEP), np.uint32)
        self.jobs = []
        for span, moves in zip(rounds, self.moves.reshape(-1, shards), strict=True):
            shared = rows, span.start, span.stop, self._selection, totals.anchors, cells, moves
            calls = [bind(_transfer_rows, rows.X.dtype, *shared, own) for own in lists]
            self.jobs.append(Job(shards * parts, work // len(rounds), calls))
        adding = bind(add_shards, None, cells, totals, self.is_stale)
        self.jobs.append(cluster_job(k, d * shards, adding))
        run(*self.jobs)
        self._selection.is_afresh[0] = False

    def rebuild_stale(self, centers: Array) -> bool:
        """Sum empty or inaccurate clusters afresh about `centers`. Returns whether any were."""
        if not np.count_nonzero(self.is_stale):
            return False
        is_stale, (is_afresh, is_wanted) = self.is_stale, self._selection
        self._cells[:, is_stale] = 0
        self.stats.anchors[is_stale] = centers[is_stale]
        is_afresh[0], is_wanted[:] = True, is_stale & (self.stats.members > 0)
        run(*(self.jobs if is_wanted.any() else self.jobs[-1:]))
        is_afresh[0], is_wanted[:] = False, True
        return True


@kernel
def _transfer_rows(
    rows: LabelledRows,
    start: int,
    stop: int,
    selection: _Selection,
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
        is_afresh, n_moved = selection.is_afresh[0], 0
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
                    if low <= cluster < high and selection.is_wanted[cluster]:
                        add_row(X, row, weight, side, anchors, own, cluster)
                    if is_afresh or side == LEFT:
                        break
                    side, cluster = np.intp(LEFT), np.uint32(previous[row])
        if not is_afresh:
            moves[shard] = n_moved


@inline
def _list_moves(rows: LabelledRows, first: int, length: int, takes_all: bool, listed: Array) -> int:
    """List the rows that changed cluster, as offsets from `first`, and return their number."""
    count = 0
    for offset in range(0, length, SWEEP):
        keep_rolled()
        labels = load(SWEEP, rows.labels, first + offset)
        before = labels + 1 if takes_all else load(SWEEP, rows.previous, first + offset)
        count = append_lanes(listed, count, labels != before, offset)
    while count and listed[count - 1] >= length:
        count -= 1
    return count
