"""The sparse engine on the CPU, with its passes over the rows as Numba kernels."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..._ops.data import Data
from ..._ops.namespace import Array
from ..._ops.scatter import affordable
from ..._runtime.simd.memory import aligned_zeros, readable, round_up
from ..._runtime.threads import run_once, threads_for
from ..base import ClusterStats, Engine
from ..cpu import CpuEngine
from .costs import Overlap
from .engine import Shortlist, SparseEngine
from .kernels import (
    CELL,
    PACKED_COLUMNS,
    Rounding,
    multiplier,
    pack,
    write_norms,
    write_overlaps,
    write_shortlists,
    write_statistics,
)

# A panel's line: from one register of AVX to the eight that leave room for operands.
_LEAST_LINE_BYTES = 32
_MOST_LINE_BYTES = 256
# Products of a chunk of rows, unless it takes more to read each line of a panel a few times.
_CHUNK_PRODUCTS = 1 << 20
_TASK_VALUES = 1 << 14
# The work of one value, and of one row beyond its values, in the unit of `threads_for`.
_VALUE_WORK = 48
_ROW_VALUES = 8
# Products are made in float32 within this range of the longest centre, and of stored values a row.
_SINGLE_RANGE = 2.0**40
_SINGLE_ROW_VALUES = 1 << 14
# A pass changes to float64 at a chunk that leaves this share of all pairs to the exact check.
_CHECKED_SHARE = 1 / 32
# So that this wastes little, the first chunk is short.
_PROBED_ROWS = 512
# Sums round at the size of all that has passed through them: at most this many times their own.
_MOST_TURNOVER = 2.0**8


class CompiledSparseEngine(SparseEngine):
    name = "cpu"
    _stats: ClusterStats | None
    _turnover: Array
    """(2, k): the scatter and weight that have passed through each cluster since it was summed."""

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        X, columns = data.X, np.ascontiguousarray(data.X.indices)
        # Unsigned indexes spare Numba the check for negative ones.
        self._values, self._columns = (
            _as_input(X.data),
            _as_input(columns.view(f"u{columns.itemsize}")),
        )
        self._starts = _as_input(X.indptr, np.uint64)
        self._weights = _as_input(np.empty(0) if data.weights is None else data.weights)
        self._longest = int(self._lengths.max())
        self._row_values = X.nnz // X.shape[0] + _ROW_VALUES

    def update_labels(self, centers: Array) -> ClusterStats:
        """Update each cluster by the rows that moved, unless summing it afresh is quicker."""
        labels, before, (k, d) = self.nearest(centers), self.labels, centers.shape
        stats, self._stats = self._stats, None  # an interrupted pass must leave none half done
        if stats is None:
            return self.set_labels(labels, centers)
        (moved,) = np.nonzero(labels != before)
        entered, left = labels[moved], before[moved]
        n_moves = np.bincount(entered, minlength=k) + np.bincount(left, minlength=k)
        is_incremental = (n_moves > 0) & (n_moves + d / self._row_values < stats.members)
        self._sum(moved, entered, is_incremental, stats.anchors, stats, sign=1)
        self._turnover += is_incremental * np.stack((stats.scatter, stats.weights))
        self._sum(moved, left, is_incremental, stats.anchors, stats, sign=-1)
        is_inaccurate = (self._turnover / _MOST_TURNOVER > (stats.scatter, stats.weights)).any(
            axis=0
        )
        is_stale = is_inaccurate | (stats.members == 0) | ((n_moves > 0) & ~is_incremental)
        return self._renew(labels, is_stale, centers, stats)

    def set_labels(self, labels: Array, anchors: Array) -> ClusterStats:
        k, d = anchors.shape
        self._stats, self._turnover = None, np.zeros((2, k))
        blank = ClusterStats(*(np.zeros(shape) for shape in ((k, d), (k, d), k, k, k, ())))
        return self._renew(labels, np.ones(k, bool), anchors, blank)

    def reset(self) -> None:
        super().reset()
        self._stats = None

    def subset(self, rows: Array, weights: Array | None) -> Engine:
        data = self.data.subset(rows, weights)
        return (CpuEngine if data.is_plain else SparseEngine)(data)

    def _pair_sizes(self, rows: Array | slice) -> Array:
        return np.ones_like(self._lengths[rows])

    def _norms(self, centers: Array) -> Array:
        norms = np.empty(len(centers))
        _run(partial(write_norms, _as_input(centers), norms), len(centers), centers.size // 4)
        return norms

    def _overlaps(self, rows: Array, lines: Array, table: Array) -> Overlap:
        overlaps, size = np.empty((3, len(rows))), -(-_TASK_VALUES // self._row_values)
        pairs = _as_input(rows, np.intp), _as_input(lines, np.int32), _as_input(table)
        job = partial(write_overlaps, self._values, self._columns, self._starts, *pairs, size)
        _run(partial(job, overlaps), -(-len(rows) // size), len(rows) * self._row_values)
        return Overlap(*overlaps)

    def _filter(self, centers: Array, norms: Array) -> Iterator[tuple[slice, Shortlist]]:
        (k, d), n, start = centers.shape, len(self._lengths), 0
        is_in_range = 1 / _SINGLE_RANGE < math.sqrt(norms.max()) < _SINGLE_RANGE
        is_single = is_in_range and self._longest <= _SINGLE_ROW_VALUES
        most = max(affordable(_CHUNK_PRODUCTS, 32, self.data.spare_bytes) // (k + 8), d // 2, 1)
        for dtype in (np.float32, np.float64) if is_single else (np.float64,):
            panels = _panels(centers, dtype)
            rounding = self._rounding(norms, panels)
            products = aligned_zeros((min(most, n), len(rounding.floors)), dtype)
            while start < n:
                part = slice(start, min(start + (most if start else min(most, _PROBED_ROWS)), n))
                shortlist = self._shortlist(part, k, panels, rounding, products)
                n_checks = np.count_nonzero(shortlist.candidates)
                if dtype is np.float32 and n_checks > _CHECKED_SHARE * k * len(shortlist.labels):
                    break
                yield part, shortlist
                start = part.stop
            else:
                return
            del panels, products

    def _shortlist(
        self, part: slice, k: int, panels: Array, rounding: Rounding, products: Array
    ) -> Shortlist:
        count, starts, lanes = part.stop - part.start, self._starts[part.start :], panels.shape[2]
        size = -(-_TASK_VALUES // (self._row_values + lanes // 4))
        n_tasks, squares = -(-count // size), np.empty(count)
        inputs = self._values, self._columns, starts, panels, size, products, squares
        for panel in range(len(panels)):
            _run(partial(multiplier(lanes), *inputs, panel), n_tasks, count * self._row_values)
        outputs = np.empty(count, np.int32), np.zeros(count, bool), np.empty((count, k), bool)
        job = partial(write_shortlists, *inputs[1:4], products, squares, rounding, size, *outputs)
        _run(job, n_tasks, count * (k // 2 + _ROW_VALUES))
        labels, is_close, candidates = outputs
        (close,) = np.nonzero(is_close)
        return Shortlist(labels, close, candidates[close])

    def _rounding(self, norms: Array, panels: Array) -> Rounding:
        limits, padding = np.finfo(panels.dtype), (0, -len(norms) % panels.shape[2])
        least = 2 * math.sqrt(float(limits.smallest_normal) / float(limits.eps))
        reaches = np.sqrt(norms) + least
        return Rounding(
            1.01 * float(limits.eps),
            least,
            float(limits.max) / 4 / max(float(reaches.max()), 1),
            self._error,
            self._underflow,
            norms,
            np.pad((1 - self._error) * norms, padding, constant_values=np.inf),
            np.pad(reaches, padding),
        )

    def _renew(
        self, labels: Array, is_stale: Array, anchors: Array, stats: ClusterStats
    ) -> ClusterStats:
        """Take the labels, and sum the stale clusters afresh about their `anchors`."""
        if is_stale.any():
            self._sum(np.arange(len(labels)), labels, is_stale, anchors, stats, sign=0)
            self._turnover[:, is_stale] = 0
        moved = np.array(float(np.count_nonzero(labels != self.labels)))
        self.labels, self._stats = labels, stats._replace(moved=moved)
        return self._stats

    def _sum(
        self,
        rows: Array,
        labels: Array,
        is_wanted: Array,
        anchors: Array,
        stats: ClusterStats,
        sign: int,
    ) -> None:
        """Add the rows to the wanted clusters, or take them away. A sign of 0 starts afresh."""
        (k, d), is_listed = anchors.shape, is_wanted[labels]
        keys = labels[is_listed].astype(np.min_scalar_type(k))  # short keys sort in linear time
        members, sizes = (
            rows[is_listed][np.argsort(keys, kind="stable")],
            np.bincount(keys, None, k),
        )
        clusters = np.argsort(-sizes)  # a large cluster must not be the last to start
        clusters = clusters[(sizes > 0 if sign else is_wanted)[clusters]]
        if not len(clusters):
            return
        matrix = self._values, self._columns, self._starts, self._weights
        groups = members, np.cumulative_sum(sizes, include_initial=True), clusters
        job = partial(write_statistics, *matrix, *groups, _as_input(anchors), float(sign), stats)
        work = _VALUE_WORK * (len(members) * self._row_values + len(clusters) * d)
        threads = min(threads_for(work), len(clusters))
        jobs = [partial(job, aligned_zeros((d, CELL), np.float64)) for _ in range(threads)]
        run_once(len(clusters), work, jobs)


def _panels(centers: Array, dtype: type) -> Array:
    (k, d), itemsize = centers.shape, np.dtype(dtype).itemsize
    line_bytes = itemsize << (k - 1).bit_length()
    lanes = min(max(line_bytes, _LEAST_LINE_BYTES), _MOST_LINE_BYTES) // itemsize
    panels = aligned_zeros((round_up(k, lanes) // lanes, d, lanes), dtype)
    _run(partial(pack, _as_input(centers), panels), -(-d // PACKED_COLUMNS), k * d)
    return panels


def _run(job: Callable[..., None], n_tasks: int, n_values: int) -> None:
    work = _VALUE_WORK * n_values
    run_once(n_tasks, work, [job] * threads_for(work))


def _as_input(array: Array, dtype: type | None = None) -> Array:
    return readable(np.require(array, dtype, ["C", "A"]))
