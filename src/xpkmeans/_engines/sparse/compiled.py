"""The sparse engine on the CPU, with its passes over the rows as Numba kernels."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..._ops.data import Data
from ..._ops.exact_sums import join
from ..._ops.namespace import Array
from ..._ops.scatter import affordable
from ..._runtime.simd.memory import aligned_zeros, readable, round_up
from ..._runtime.threads import bind, run_once, threads_for
from .costs import Overlap
from .engine import NORM_BLOCK, Shortlist, SparseEngine, SparseSums
from .kernels import (
    PACKED_COLUMNS,
    Rounding,
    add_values,
    multiplier,
    pack,
    write_norms,
    write_offsets,
    write_overlaps,
    write_shortlists,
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


class CompiledSparseEngine(SparseEngine):
    name = "cpu"

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        X, columns = data.X, np.ascontiguousarray(data.X.indices)
        # Unsigned indexes spare Numba the check for negative ones.
        self._values = _as_input(X.data)
        self._columns = _as_input(columns.view(f"u{columns.itemsize}"))
        self._starts = _as_input(X.indptr, np.uint64)
        self._matrix = self._values, self._columns, self._starts
        self._variant = X.dtype, columns.dtype
        self._longest = int(self._lengths.max())
        self._row_values = X.nnz // X.shape[0] + _ROW_VALUES

    def reset(self, anchors: Array | None = None) -> None:
        super().reset(anchors)
        self._offsets = np.empty(0)

    def _pair_sizes(self, rows: Array) -> Array:
        return np.ones_like(self._lengths[rows])

    def _norms(self, centers: Array) -> Array:
        (k, d), whole = centers.shape, centers.shape[1] // NORM_BLOCK * NORM_BLOCK
        blocks = np.empty((k, d // NORM_BLOCK))
        _run(partial(write_norms, _as_input(centers), NORM_BLOCK, blocks), k, centers.size // 4)
        return blocks.sum(axis=1) + np.square(centers[:, whole:], dtype=float, order="C").sum(
            axis=1
        )

    def _overlaps(self, rows: Array, lines: Array, table: Array) -> Overlap:
        overlaps, size = np.empty((3, len(rows))), -(-_TASK_VALUES // self._row_values)
        pairs = _as_input(rows, np.intp), _as_input(lines, np.int32), _as_input(table)
        job = partial(write_overlaps, *self._matrix, *pairs, size)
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

    def _totals(self, sums: SparseSums) -> tuple[Array, Array, Array, Array]:
        if self._offsets.shape != self._anchors.shape:
            self._offsets = np.empty(self._anchors.shape)
        offsets, (scatter, weights, members) = self._offsets, join(sums.scalars).T
        inputs = *sums, self.grid.offset_limbs, self._anchors
        _run(bind(write_offsets, None, *inputs, offsets), len(offsets), offsets.size)
        return offsets, scatter, weights, members

    def _add_values(self, cells: Array, rows: Array, clusters: Array, weights: Array) -> None:
        k, grid = len(cells), self.grid
        order = np.argsort(clusters.astype(np.min_scalar_type(k)), kind="stable")  # in linear time
        edges = np.cumulative_sum(np.bincount(clusters, minlength=k), include_initial=True)
        groups = rows[order], weights[order], edges, self._anchors
        inputs = *self._matrix, *groups, grid.rounders[0], grid.offset_limbs
        _run(bind(add_values, self._variant, *inputs, cells), k, len(rows) * self._row_values)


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
