"""The engine for CSR rows of SciPy or CuPy: chunked products, and exact running sums."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._ops import csr
from ..._ops.data import Data
from ..._ops.exact_sums import OFFSET, WEIGHT, Grid, Sums, moves, scalar_terms, split
from ..._ops.namespace import Array, chunks
from ..._ops.scatter import affordable, scatter_add
from ..base import ClusterStats, Engine
from ..portable import PortableEngine
from .costs import Overlap, pair_costs

# Stored values in a chunk: cache-sized on the host, enough to fill a GPU elsewhere. Beyond the
# latter, `scatter_add` would round the pieces that `costs` gives it.
_HOST_CHUNK = 1 << 17
_DEVICE_CHUNK = 1 << 23
_BYTES_PER_VALUE = 128
NORM_BLOCK = 128
"""Centres' squares are added in blocks of this many, which NumPy does as `ordered_sum` says."""


class Shortlist(NamedTuple):
    """What the filter makes of a run of rows."""

    labels: Array
    """Right for all rows but the close ones."""
    close: Array
    """Their places in the run."""
    candidates: Array
    """(close, k): the centres that each may be nearest to."""


class SparseSums(NamedTuple):
    """The `exact_sums` of sparse rows."""

    columns: Array
    """(k, d, limbs): over the rows that store a column, the offsets and then the weights."""
    scalars: Array
    """(limbs, k, 3)."""


class SparseEngine(Engine):
    name = "portable"
    _sums: SparseSums | None

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        self._lengths = csr.lengths(data.X)
        most = _HOST_CHUNK if data.xp is np else _DEVICE_CHUNK
        self._chunk = affordable(most, _BYTES_PER_VALUE, data.spare_bytes)
        # Scores and costs are off by at most error * (|row|^2 + |centre|^2) + underflow.
        self._error = 4 * csr.roundings(data.X) * float(np.finfo(np.float64).eps)
        self._underflow = 8 * data.X.shape[1] * float(np.finfo(np.float64).smallest_normal)
        self.reset()

    @staticmethod
    def row_bytes(d: int, is_on_gpu: bool) -> int:
        return Engine.row_bytes(d, is_on_gpu=False)  # it has no copy of the rows on a GPU either

    def magnitudes(self) -> Array:
        xp, values = self.data.xp, self.data.X.data
        peak, least = xp.zeros(()), xp.full((), xp.inf)
        for part in chunks(values.shape[0], self._chunk):
            sizes = xp.abs(values[part])
            peak = xp.maximum(peak, xp.max(sizes))
            least = xp.minimum(least, xp.min(xp.where(sizes > 0, sizes, xp.inf)))
        return xp.stack((peak, least))[:, None]

    def nearest(self, centers: Array) -> Array:
        xp, norms = self.data.xp, self._norms(centers)
        labels = xp.empty(self.data.X.shape[0], dtype=xp.int32)
        for part, (found, close, candidates) in self._filter(centers, norms):
            labels[part] = found
            if close.shape[0]:
                close = close + part.start
                labels[close] = self._recheck(close, candidates, centers, norms)
        return labels

    def costs(self, centers: Array, labels: Array) -> Array:
        return self._costs(self.data.arange(labels.shape[0]), labels, centers, self._norms(centers))

    def update_labels(self, centers: Array) -> ClusterStats:
        labels = self.nearest(centers)
        if self._sums is None:
            return self.set_labels(labels, self._first_anchors(centers))
        (movers,) = self.data.xp.nonzero(labels != self.labels)
        if 2 * movers.shape[0] > labels.shape[0]:
            return self._sum_afresh(labels)
        sums, self._sums = self._sums, None  # Ctrl-C must leave none half done
        if movers.shape[0]:
            self._add_rows(sums, *moves(self.data, movers, labels, self.labels))
        return self._keep(labels, sums)

    def set_labels(self, labels: Array, anchors: Array) -> ClusterStats:
        self._sums, self._anchors = None, self.grid.anchors(self.data, anchors)
        self._anchor_norms = self._norms(self._anchors)
        return self._sum_afresh(labels)

    def sums(self) -> Sums:
        assert self._sums is not None
        return _listed(SparseSums._make(part.copy() for part in self._sums), self.grid)

    def reset(self, anchors: Array | None = None) -> None:
        super().reset(anchors)
        self.labels, self._sums = self.data.put(-1, self.data.xp.int32), None

    def subset(self, rows: Array, weights: Array | None) -> Engine:
        return portable_engine(self.data.subset(rows, weights))

    def _costs(self, rows: Array, labels: Array, centers: Array, norms: Array) -> Array:
        costs = self.data.xp.empty(rows.shape[0])
        for part in csr.runs(self._pair_sizes(rows), self._chunk_for(centers)):
            costs[part] = pair_costs(self._overlaps, rows[part], labels[part], centers, norms)
        return costs

    def _sum_afresh(self, labels: Array) -> ClusterStats:
        xp, grid, (k, d), self._sums = self.data.xp, self.grid, self._anchors.shape, None
        columns = xp.zeros((k, d, grid.offset_limbs + grid.stored_limbs))
        sums = SparseSums(columns, xp.zeros((grid.scalar_limbs, k, 3)))
        self._add_rows(sums, self.data.arange(labels.shape[0]), labels, xp.ones(labels.shape))
        return self._keep(labels, sums)

    def _keep(self, labels: Array, sums: SparseSums) -> ClusterStats:
        data = self.data
        moved = data.put(data.xp.count_nonzero(labels != self.labels), data.wide)
        self.labels, self._sums = labels, sums
        return ClusterStats(self._anchors, *self._totals(sums), moved)

    def _totals(self, sums: SparseSums) -> tuple[Array, Array, Array, Array]:
        return self.grid.totals(_listed(sums, self.grid), self._anchors)

    def _add_rows(self, sums: SparseSums, rows: Array, clusters: Array, signs: Array) -> None:
        """Add the rows to those clusters, or with a sign of -1 take them out."""
        data, k = self.data, self._anchors.shape[0]
        weights = signs if data.weights is None else signs * data.weights[rows]
        self._add_values(sums.columns, rows, clusters, weights)
        rounders = list(data.put(self.grid.rounders[0, : self.grid.scalar_limbs, :OFFSET]))
        for part in chunks(rows.shape[0], self._chunk):
            costs = self._costs(rows[part], clusters[part], self._anchors, self._anchor_norms)
            terms = split(scalar_terms(data, costs, weights[part]), rounders)
            for limb, term in zip(sums.scalars, terms, strict=True):
                limb += scatter_add(clusters[part], term, k, data.spare_bytes, is_exact=True)

    def _add_values(self, cells: Array, rows: Array, clusters: Array, weights: Array) -> None:
        """`_add_rows` for `SparseSums.columns`."""
        xp, grid, d = self.data.xp, self.grid, self._anchors.shape[1]
        rounders, flat = grid.rounders[0].T.tolist(), cells.reshape(-1)
        for part in csr.runs(self._lengths[rows], self._chunk):
            owners, columns, values = csr.entries(self.data.X[rows[part]])
            homes, weight = xp.astype(clusters[part][owners], xp.int64), weights[part][owners]
            terms = (values - self._anchors[homes, columns]) * weight
            offsets = split(terms, rounders[OFFSET][: grid.offset_limbs])
            stored = split(weight, rounders[WEIGHT][: grid.stored_limbs])
            firsts = (homes * d + columns) * cells.shape[2]
            for limb, term in enumerate(itertools.chain(offsets, stored)):
                xp.add.at(flat, firsts + limb, term)

    def _chunk_for(self, centers: Array) -> int:
        """Values in a chunk: enough to outweigh its few passes over the centres."""
        return min(max(self._chunk, int(centers.size) // 4), _DEVICE_CHUNK)

    def _pair_sizes(self, rows: Array) -> Array:
        """How much of a chunk the cost of each row takes."""
        return self._lengths[rows] + 1

    def _norms(self, centers: Array) -> Array:
        xp = self.data.xp
        (k, d), whole = centers.shape, centers.shape[1] // NORM_BLOCK * NORM_BLOCK
        squares = xp.ascontiguousarray(centers, dtype=xp.float64) ** 2
        blocks = xp.sum(squares[:, :whole].reshape(k, d // NORM_BLOCK, NORM_BLOCK), axis=2)
        return xp.sum(blocks, axis=1) + xp.sum(squares[:, whole:], axis=1)

    def _overlaps(self, rows: Array, lines: Array, table: Array) -> Overlap:
        xp = self.data.xp
        pairs, columns, values = csr.entries(self.data.X[rows])
        met = xp.astype(table[lines[pairs], columns], xp.float64, copy=False)
        terms = (values - met) ** 2, met * met, met
        return Overlap(*(csr.sum_by(pairs, term, rows.shape[0]) for term in terms))

    def _filter(self, centers: Array, norms: Array) -> Iterator[tuple[slice, Shortlist]]:
        xp, k, error = self.data.xp, centers.shape[0], self._error
        # The order in which each library multiplies without a copy.
        factors = -2 * centers.T.astype(xp.float64, order="C" if xp is np else "F")
        for part in csr.runs(self._lengths + k, 4 * self._chunk):
            block = self.data.X[part]
            scores = block @ factors + (1 - error) * norms
            labels = xp.argmin(scores, axis=1)
            slack = 2 * error * (norms[labels] + csr.squared_lengths(block)) + self._underflow
            candidates = scores <= (xp.min(scores, axis=1) + slack)[:, None]
            (close,) = xp.nonzero(xp.count_nonzero(candidates, axis=1) > 1)
            yield part, Shortlist(labels, close, candidates[close])

    def _recheck(self, rows: Array, candidates: Array, centers: Array, norms: Array) -> Array:
        """The nearest of each row's candidates, by direct differences."""
        xp, winners = self.data.xp, []
        # A row also takes a line of the table, whose entries are far smaller than a pair's.
        sizes = self._pair_sizes(rows) * xp.count_nonzero(candidates, axis=1) + len(norms) // 8
        for part in csr.runs(sizes, self._chunk_for(centers)):
            table = self._table(rows[part], candidates[part], centers, norms)
            winners.append(xp.argmin(table, axis=1))
            # The plain subtraction's rounding must not break a tie.
            are_level = table <= xp.min(table, axis=1, keepdims=True) * (1 + 4 * self._error)
            (tied,) = xp.nonzero(xp.count_nonzero(are_level, axis=1) > 1)
            if tied.shape[0]:
                table = self._table(rows[part][tied], are_level[tied], centers, norms, is_tie=True)
                winners[-1][tied] = xp.argmin(table, axis=1)
        return xp.concat(winners)

    def _table(
        self, rows: Array, is_asked: Array, centers: Array, norms: Array, is_tie: bool = False
    ) -> Array:
        """(rows, k): the costs that are asked for, and infinity elsewhere."""
        xp = self.data.xp
        table, (places, labels) = xp.full(is_asked.shape, xp.inf), xp.nonzero(is_asked)
        table[places, labels] = pair_costs(
            self._overlaps, rows[places], labels, centers, norms, is_tie
        )
        return table


def _listed(sums: SparseSums, grid: Grid) -> Sums:
    limbs = list(sums.columns.transpose(2, 0, 1))
    return *limbs[: grid.offset_limbs], *sums.scalars, *limbs[grid.offset_limbs :]


def portable_engine(data: Data) -> Engine:
    """The engine that needs no compiler, for dense or sparse rows."""
    return (PortableEngine if data.is_plain else SparseEngine)(data)
