"""The sparse engine on the CPU, with its passes over the rows as Numba kernels."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..._data import Data, chunks
from ..._namespace import Array
from ..cpu import CpuEngine
from ..cpu.pool import share, threads_for
from ..cpu.simd.memory import aligned_zeros, round_up
from ..cpu.simd.rows import readable
from ..protocol import Engine, Tally
from ..scatter_add import affordable
from .costs import Overlap
from .engine import Shortlist, SparseEngine
from .kernels.products import PACKED_COLUMNS, multiplier, pack
from .kernels.shortlist import Rounding, write_shortlists
from .kernels.sums import CELL, write_moments, write_norms, write_overlaps

# A panel's line: from one register of AVX to the eight that leave room for operands.
_LEAST_LINE_BYTES = 32
_MOST_LINE_BYTES = 256
# Products of a chunk of rows, unless it takes more to read each line of a panel a few times.
_CHUNK_PRODUCTS = 1 << 20
_TASK_VALUES = 1 << 14
# The work of one value, and of one row beyond its values, in the unit of `cpu.tuning`.
_VALUE_WORK = 48
_ROW_VALUES = 8
# Products are made in float32 within this range of the longest centre, and of stored values a row.
_SINGLE_RANGE = 2.0**40
_SINGLE_ROW_VALUES = 1 << 14
# They change to float64 once two steps in a row take an exact cost for this share of all pairs.
_CHECKED_SHARE = 1 / 32


class CompiledSparseEngine(SparseEngine):
    name = "cpu"
    _tally: Tally | None
    _n_blurred_steps: int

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

    def step(self, centers: Array) -> Tally:
        """A cluster that no row entered or left keeps its anchor and its moments."""
        self._n_checks, before = 0, self.labels
        labels = self.nearest(centers)
        is_blurred = self._n_checks > _CHECKED_SHARE * len(labels) * len(centers)
        self._n_blurred_steps = self._n_blurred_steps + 1 if is_blurred or self._is_double else 0
        if self._tally is None:
            return self.adopt(labels, centers)
        (moved,) = np.nonzero(labels != before)
        is_stale = self._tally.members == 0
        is_stale[labels[moved]] = is_stale[before[moved]] = True
        return self._sum(labels, centers, self._tally, is_stale)

    def adopt(self, labels: Array, anchors: Array) -> Tally:
        k, d = anchors.shape
        blank = Tally(*(np.empty(shape) for shape in ((k, d), (k, d), k, k, k, ())))
        self._tally = None
        return self._sum(labels, anchors, blank, np.ones(k, bool))

    def forget(self) -> None:
        super().forget()
        self._tally, self._n_checks, self._n_blurred_steps = None, 0, 0

    def beside(self, rows: Array, weights: Array | None) -> Engine:
        return CpuEngine(self.data.beside(rows, weights))

    @property
    def _is_double(self) -> bool:
        return self._n_blurred_steps >= 2 or self._longest > _SINGLE_ROW_VALUES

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
        (k, d), n = centers.shape, len(self._lengths)
        is_in_range = 1 / _SINGLE_RANGE < math.sqrt(norms.max()) < _SINGLE_RANGE
        panels = _panels(centers, np.float32 if is_in_range and not self._is_double else np.float64)
        lanes, rounding = panels.shape[2], self._rounding(norms, panels)
        width, size = len(panels) * lanes, -(-_TASK_VALUES // (self._row_values + lanes // 4))
        most = max(affordable(_CHUNK_PRODUCTS, 16, self.data.spare_bytes) // (width + 4), d // 2, 1)
        products = aligned_zeros((min(most, n), width), panels.dtype)
        candidates = np.empty((len(products), k), bool)
        for part in chunks(n, most):
            count, starts = part.stop - part.start, self._starts[part.start :]
            squares, (labels, counts) = np.empty(count), np.zeros((2, count), np.int32)
            n_tasks = -(-count // size)
            inputs = self._values, self._columns, starts, panels, size, products, squares
            for panel in range(len(panels)):
                _run(partial(multiplier(lanes), *inputs, panel), n_tasks, count * self._row_values)
            job = partial(write_shortlists, starts, products, squares, rounding, size)
            _run(partial(job, labels, counts, candidates), n_tasks, count * (k // 2 + _ROW_VALUES))
            (close,) = np.nonzero(counts)
            self._n_checks += int(counts.sum())
            yield part, Shortlist(labels, close, candidates[close])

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
            np.pad((1 - self._error) * norms, padding, constant_values=np.inf),
            np.pad(reaches, padding),
        )

    def _sum(self, labels: Array, anchors: Array, tally: Tally, is_stale: Array) -> Tally:
        self._tally = None  # an interrupted pass must leave none half done
        k, d = anchors.shape
        members = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")
        sizes = np.bincount(labels, minlength=k)
        clusters = np.argsort(-sizes)  # a large cluster must not be the last to start
        clusters = clusters[is_stale[clusters]]
        rows = self._values, self._columns, self._starts, self._weights
        groups = members, np.cumulative_sum(sizes, include_initial=True), clusters
        job = partial(write_moments, *rows, *groups, _as_input(anchors), tally)
        work = _VALUE_WORK * (int(sizes[clusters].sum()) * self._row_values + len(clusters) * d)
        if len(clusters):
            threads = min(threads_for(work), len(clusters))
            jobs = [partial(job, aligned_zeros((d, CELL), np.float64)) for _ in range(threads)]
            share(len(clusters), work, jobs)
        moved = np.array(float(np.count_nonzero(labels != self.labels)))
        self.labels, self._tally = labels, tally._replace(moved=moved)
        return self._tally


def _panels(centers: Array, dtype: type) -> Array:
    (k, d), itemsize = centers.shape, np.dtype(dtype).itemsize
    line_bytes = itemsize << (k - 1).bit_length()
    lanes = min(max(line_bytes, _LEAST_LINE_BYTES), _MOST_LINE_BYTES) // itemsize
    panels = aligned_zeros((round_up(k, lanes) // lanes, d, lanes), dtype)
    _run(partial(pack, _as_input(centers), panels), -(-d // PACKED_COLUMNS), k * d)
    return panels


def _run(job: Callable[..., None], n_tasks: int, n_values: int) -> None:
    work = _VALUE_WORK * n_values
    share(n_tasks, work, [job] * threads_for(work))


def _as_input(array: Array, dtype: type | None = None) -> Array:
    return readable(np.require(array, dtype, ["C", "A"]))
