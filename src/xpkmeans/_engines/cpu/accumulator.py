"""The `exact_sums`, updated only by the rows that enter or leave a cluster.

Threads take shards of the rows, each with cells of its own, which are then added up.
"""

from typing import NamedTuple

import numpy as np

from ..._ops.exact_sums import MEMBERS, OFFSET, SCATTER, USUAL_LIMBS, WEIGHT, Grid, Sums
from ..._ops.formulas import round_to_limb
from ..._ops.namespace import Array, chunks
from ..._runtime.jit import Index, callable_in_kernels, inline, kernel
from ..._runtime.simd.arithmetic import (
    Vector,
    fill,
    lane,
    lane_numbers,
    minimum,
    to_bits,
    to_float64,
    vector_of,
    where,
)
from ..._runtime.simd.memory import (
    LANES,
    SWEEP,
    aligned_zeros,
    append_lanes,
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
from .exact import ordered_total
from .tuning import BLOCK_ROWS, ROUND_VALUES, cluster_job, parts_for, reading_work, shards_for

callable_in_kernels(round_to_limb)

_SCALARS = 4
"""The lanes of a limb of the scalars: three, and one that stays 0."""


class PaddedStatistics(NamedTuple):
    """The cluster statistics, with columns padded with zeros to whole vectors."""

    anchors: Array
    offsets: Array
    scatter: Array
    weights: Array
    members: Array


class _Limbs(NamedTuple):
    """A cluster's cell holds the limbs of each vector of offsets in turn, then the scalars'."""

    rounders: Array
    n_offset: int
    n_scalar: int


@inline
def _add_row(
    X: Array, row: Index, weight: float, anchors: Array, limbs: _Limbs, cells: Array, cluster: Index
) -> None:
    """Add a row to a cluster's cell. A negative weight takes it out."""
    d, squares, tail = X.shape[1], fill(LANES, 0.0), fill(LANES, 0.0)
    column = place = np.intp(0)  # Numba would compile `_add_offsets` again for a literal
    while column + LANES <= d:
        keep_rolled()
        gaps = to_float64(read_inside(LANES, X, row, column)) - load(
            LANES, anchors, cluster, column
        )
        place = _add_offsets(gaps * weight, limbs, cells, cluster, place)
        squares, column = squares + gaps * gaps, column + LANES
    if column < d:
        tail = to_float64(read(LANES, X, row, column)) - load(LANES, anchors, cluster, column)
        tail = where(lane_numbers(LANES) < d - column, tail, 0)
        place = _add_offsets(tail * weight, limbs, cells, cluster, place)
    cost = ordered_total(squares, tail * tail, d)
    terms = vector_of(cost * weight, weight, 1.0 if weight > 0 else -1.0, 0.0)
    for limb in range(limbs.n_scalar):
        keep_rolled()
        part = round_to_limb(terms, load(_SCALARS, limbs.rounders, limb, 0))
        store(load(_SCALARS, cells, cluster, place) + part, cells, cluster, place)
        terms, place = terms - part, place + _SCALARS
        if limb >= USUAL_LIMBS and not to_bits(terms != 0):
            break


@inline
def _add_offsets(
    terms: Vector, limbs: _Limbs, cells: Array, cluster: Index, place: np.intp
) -> np.intp:
    """Returns the place after their limbs."""
    end = place + limbs.n_offset * LANES
    for limb in range(np.uint64(limbs.n_offset)):
        keep_rolled()
        part = round_to_limb(terms, limbs.rounders[limb, OFFSET])
        store(load(LANES, cells, cluster, place) + part, cells, cluster, place)
        terms, place = terms - part, place + LANES
        if limb >= USUAL_LIMBS and not to_bits(terms != 0):
            break
    return end


@kernel
def _add_shards(cells: Array, limbs: _Limbs, totals: PaddedStatistics, tasks: Tasks) -> None:
    """For each cluster, add up the shards and then the limbs."""
    for cluster in claim(tasks):
        place = 0
        for column in range(0, totals.offsets.shape[1], LANES):
            offsets = fill(LANES, 0.0)
            for _ in range(limbs.n_offset):
                limb = fill(LANES, 0.0)
                for shard in range(len(cells)):
                    keep_rolled()
                    limb += load(LANES, cells, shard, cluster, place)
                offsets, place = offsets + limb, place + LANES
            store(offsets, totals.offsets, cluster, column)
        scalars = fill(_SCALARS, 0.0)
        for _ in range(limbs.n_scalar):
            short = fill(_SCALARS, 0.0)
            for shard in range(len(cells)):
                keep_rolled()
                short += load(_SCALARS, cells, shard, cluster, place)
            scalars, place = scalars + short, place + _SCALARS
        totals.scatter[cluster] = lane(scalars, SCATTER)
        totals.weights[cluster] = lane(scalars, WEIGHT)
        totals.members[cluster] = lane(scalars, MEMBERS)


class LabelledRows(NamedTuple):
    X: Array
    weights: Array
    """Empty if all rows weigh the same."""
    labels: Array
    previous: Array


class CpuAccumulator:
    """Keeps the cluster statistics. Its `jobs` move the rows whose label has changed."""

    def __init__(self, rows: LabelledRows, anchors: Array, grid: Grid, spare: int) -> None:
        (n, d), k = rows.X.shape, len(anchors)
        self._limbs = limbs = _Limbs(grid.rounders[0], grid.offset_limbs, grid.scalar_limbs)
        padded, offsets = aligned_zeros((2, k, round_up(d, LANES)), np.float64)
        padded[:, :d] = anchors
        self.totals = totals = PaddedStatistics(padded, offsets, *np.zeros((3, k)))
        self.stats = ClusterStats(padded[:, :d], offsets[:, :d], *totals[2:], np.zeros(()))

        size = round_up(limbs.n_offset * padded.shape[1] + limbs.n_scalar * _SCALARS, LANES)
        work = reading_work(n, d)
        threads = threads_for(work, is_repeated=True)
        shards = shards_for(n, k * size, threads, spare)
        self._cells = cells = aligned_zeros((shards, k, size), np.float64)
        rounds, parts = list(chunks(n, ROUND_VALUES // d)), parts_for(d, k, shards, threads)
        self.moves = np.zeros(len(rounds) * shards)
        """The rows that last changed cluster, by round and shard."""
        is_afresh, lists = np.ones(1, bool), np.zeros((threads, BLOCK_ROWS + SWEEP), np.uint32)
        self.jobs = []
        for span, moves in zip(rounds, self.moves.reshape(-1, shards), strict=True):
            shared = rows, span.start, span.stop, is_afresh, padded, limbs, cells, moves
            calls = [bind(_transfer_rows, rows.X.dtype, *shared, own) for own in lists]
            self.jobs.append(Job(shards * parts, work // len(rounds), calls))
        self.jobs.append(cluster_job(k, d * shards, bind(_add_shards, None, cells, limbs, totals)))
        run(*self.jobs)
        is_afresh[0] = False

    def sums(self) -> Sums:
        (k, d), (_, n_offset, n_scalar) = self.stats.offsets.shape, self._limbs
        cells, middle = self._cells.sum(axis=0), n_offset * round_up(d, LANES)
        offsets = cells[:, :middle].reshape(k, -1, n_offset, LANES).transpose(2, 0, 1, 3)
        scalars = cells[:, middle:].reshape(k, -1, _SCALARS).swapaxes(0, 1)
        return *offsets.reshape(n_offset, k, -1)[..., :d], *scalars[:n_scalar, :, :OFFSET].copy()


@kernel
def _transfer_rows(
    rows: LabelledRows,
    start: int,
    stop: int,
    is_afresh: Array,
    anchors: Array,
    limbs: _Limbs,
    cells: Array,
    moves: Array,
    listed: Array,
    tasks: Tasks,
) -> None:
    """A task takes one shard of the rows from `start` to `stop`, and one part of the clusters.

    If `is_afresh[0]`, every row enters its cluster. Otherwise only those that have moved do, and
    `moves` receives their number in each shard.
    """
    (X, weights, labels, previous), (shards, k, _) = rows, cells.shape
    parts, ahead = tasks.length // shards, rows_ahead(X)
    for task in claim(tasks):
        shard, part = task // parts, task % parts
        low, high, own = k * part // parts, k * (part + 1) // parts, cells[shard]
        takes_all, n_moved = is_afresh[0], 0
        end = start + (stop - start) * (shard + 1) // shards
        for first in range(start + (stop - start) * shard // shards, end, BLOCK_ROWS):
            count = _list_moves(rows, first, minimum(end - first, BLOCK_ROWS), takes_all, listed)
            n_moved += count
            for place in range(count):
                later = np.uint64(first + listed[np.uint32(minimum(place + ahead, count - 1))])
                if parts == 1 or low <= labels[later] < high or low <= previous[later] < high:
                    prefetch_row(X, later)
                row = np.uint64(first + listed[np.uint32(place)])
                weight = weights[row] if len(weights) else 1.0
                cluster = np.uint32(labels[row])
                while weight != 0:
                    keep_rolled()
                    if low <= cluster < high:
                        _add_row(X, row, weight, anchors, limbs, own, cluster)
                    if takes_all or weight < 0:
                        break
                    weight, cluster = -weight, np.uint32(previous[row])
        if not takes_all:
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
