"""The engine for CSR rows of SciPy or CuPy: chunked products, and no state but the labels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._ops import csr
from ..._ops.data import Data
from ..._ops.namespace import Array
from ..._ops.scatter import affordable
from ..base import ClusterStats, Engine
from ..portable import PortableEngine
from .costs import Overlap, pair_costs

# Stored values in a chunk: cache-sized on the host, enough to fill a GPU elsewhere. Beyond the
# latter, `scatter_add` would round the pieces that `costs` gives it.
_HOST_CHUNK = 1 << 17
_DEVICE_CHUNK = 1 << 23
_BYTES_PER_VALUE = 128


class Shortlist(NamedTuple):
    """What the filter makes of a run of rows."""

    labels: Array
    """Right for all rows but the close ones."""
    close: Array
    """Their places in the run."""
    candidates: Array
    """(close, k): the centres that each may be nearest to."""


class SparseEngine(Engine):
    name = "portable"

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

    def max_abs(self) -> Array:
        xp, values = self.data.xp, self.data.X.data
        if not values.shape[0]:
            return xp.zeros(())
        return xp.astype(xp.maximum(xp.max(values), -xp.min(values)), xp.float64)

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
        xp, norms = self.data.xp, self._norms(centers)
        costs = xp.empty(labels.shape[0])
        for part in csr.runs(self._pair_sizes(slice(None)), self._chunk_for(centers)):
            rows = xp.arange(part.start, part.stop)
            costs[part] = pair_costs(self._overlaps, rows, labels[part], centers, norms)
        return costs

    def update_labels(self, centers: Array) -> ClusterStats:
        return self.set_labels(self.nearest(centers), centers)

    def set_labels(self, labels: Array, anchors: Array) -> ClusterStats:
        data, xp, (k, d) = self.data, self.data.xp, anchors.shape
        anchors = xp.astype(anchors, data.wide, copy=False)
        shares = xp.ones(labels.shape[0]) if data.weights is None else data.weights
        weights, members = csr.sum_by(labels, shares, k), csr.sum_by(labels, xp.sign(shares), k)
        scatter = csr.sum_by(labels, shares * self.costs(anchors, labels), k)

        # For each cluster and column: the sums over the rows that store that column.
        offsets, stored_weights, counts = xp.zeros((3, k, d))
        for part in csr.runs(self._lengths, self._chunk_for(anchors)):
            rows, columns, values = csr.entries(data.X[part])
            homes, share = labels[part][rows], shares[part][rows]
            cells, gaps = xp.astype(homes, xp.int64) * d + columns, values - anchors[homes, columns]
            offsets += csr.sum_by(cells, share * gaps, k * d).reshape(k, d)
            stored_weights += csr.sum_by(cells, share, k * d).reshape(k, d)
            counts += csr.sum_by(cells, xp.sign(share), k * d).reshape(k, d)
        offsets -= anchors * (weights[:, None] - stored_weights) * (counts < members[:, None])

        moved = data.put(xp.count_nonzero(labels != self.labels), data.wide)
        self.labels = labels
        return ClusterStats(anchors, offsets, scatter, weights, members, moved)

    def reset(self) -> None:
        self.labels = self.data.put(-1, self.data.xp.int32)

    def subset(self, rows: Array, weights: Array | None) -> Engine:
        return portable_engine(self.data.subset(rows, weights))

    def _chunk_for(self, centers: Array) -> int:
        """Values in a chunk: enough to outweigh its few passes over the centres."""
        return min(max(self._chunk, int(centers.size) // 4), _DEVICE_CHUNK)

    def _pair_sizes(self, rows: Array | slice) -> Array:
        """How much of a chunk the cost of each row takes."""
        return self._lengths[rows] + 1

    def _norms(self, centers: Array) -> Array:
        xp = self.data.xp
        return xp.sum(xp.ascontiguousarray(centers, dtype=xp.float64) ** 2, axis=1)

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


def portable_engine(data: Data) -> Engine:
    """The engine that needs no compiler, for dense or sparse rows."""
    return (PortableEngine if data.is_plain else SparseEngine)(data)
