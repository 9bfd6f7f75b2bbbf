"""The engine for any array API namespace: chunked matrix products, and no state but the labels."""

import math
import os
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import array_api_compat as compat
import numpy as np

from .._data import Data, chunks
from .._namespace import Array, namespace, to_host
from .origin import median, sample_rows
from .protocol import Engine, Tally
from .scatter_add import affordable, scatter_add

# Elements in a chunk's temporaries: cache-sized on the host, enough to fill a GPU elsewhere.
_HOST_CHUNK = 1 << 19
_DEVICE_CHUNK = 1 << 25
_ELEMENT_BYTES = 32
# The filter scales the largest magnitude to here: float32 then holds the squared norm of any
# row, and still that of a row 10^30 times smaller.
_FILTER_PEAK = 2.0**48


class _Block(NamedTuple):
    """Rows as the filter takes them."""

    columns: Array
    """(d + 1, rows): the centred and scaled rows, then ones that pick up the centres' norms."""
    allowance: Array
    """(rows,): each row's share of the rounding bound."""
    scale: float


class PortableEngine(Engine):
    name = "portable"

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        xp, d = data.xp, data.X.shape[1]
        most = _HOST_CHUNK if xp is np else _DEVICE_CHUNK
        self._chunk = affordable(most, _ELEMENT_BYTES, data.spare_bytes)
        # Other libraries may quietly multiply float32 in a narrower format.
        honest = xp is np or (
            compat.is_cupy_namespace(xp) and os.environ.get("CUPY_TF32", "0") == "0"
        )
        self._narrow = xp.float32 if honest and d <= 4096 else data.wide
        precision = xp.finfo(self._narrow)
        operands = 2.0**-6 if self._narrow == xp.float32 and not honest else 0.0
        # A score is off by at most error * (|row|^2 + |centre|^2); see docs/how-it-works.md.
        self._error = min((2 * d + 8) * float(precision.eps) + operands, 0.2)
        self._underflow = 8 * d * float(precision.smallest_normal)
        self._origin = median(data, sample_rows(data))
        self._only_block: _Block | None = None
        self.forget()

    def peak(self) -> Array:
        return self._peak

    def nearest(self, centers: Array) -> Array:
        xp, (n, d) = self.data.xp, self.data.X.shape
        centers = xp.astype(centers, self.data.wide, copy=False)
        # Only a caller's centres can lie beyond the rows, so a fit keeps one scale.
        scale = _FILTER_PEAK / max(self._reach, float(xp.max(xp.abs(centers))))
        scaled = (centers - self._origin) * scale
        norms = xp.sum(scaled * scaled, axis=1, keepdims=True)
        factors = xp.concat((-2 * scaled, (1 - self._error) * norms), axis=1)
        factors = xp.astype(factors, self._narrow, copy=False)
        parts = [
            self._nearest_in(rows, centers, factors, self._block(rows, scale))
            for rows in chunks(n, self._chunk // (centers.shape[0] + d))
        ]
        return parts[0] if len(parts) == 1 else xp.concat(parts)

    def costs(self, centers: Array, labels: Array) -> Array:
        xp = self.data.xp
        return xp.concat([xp.sum(gap * gap, axis=1) for _, gap in self._gaps(centers, labels)])

    def step(self, centers: Array) -> Tally:
        return self.adopt(self.nearest(centers), centers)

    def adopt(self, labels: Array, anchors: Array) -> Tally:
        data, xp = self.data, self.data.xp
        k, d = anchors.shape
        anchors = xp.astype(anchors, data.wide, copy=False)
        totals = None
        for rows, gap in self._gaps(anchors, labels):
            cost = xp.sum(gap * gap, axis=1, keepdims=True)
            moments = xp.concat((gap, cost, xp.ones_like(cost)), axis=1)
            if data.weights is not None:
                weights = data.weights[rows, None]
                moments = xp.concat((moments * weights, xp.sign(weights)), axis=1)
            part = scatter_add(labels[rows], moments, k, data.spare_bytes)
            totals = part if totals is None else totals + part
        assert totals is not None
        moved = data.put(xp.count_nonzero(labels != self.labels), data.wide)
        self.labels = labels
        return Tally(anchors, totals[:, :d], totals[:, d], totals[:, d + 1], totals[:, -1], moved)

    def forget(self) -> None:
        self.labels = self.data.put(-1, self.data.xp.int32)

    @cached_property
    def _peak(self) -> Array:
        data, xp = self.data, self.data.xp
        n, d = data.X.shape
        peaks = [
            xp.max(xp.abs(xp.astype(data.X[rows, :], data.wide, copy=False)))
            for rows in chunks(n, self._chunk // d)
        ]
        return peaks[0] if len(peaks) == 1 else xp.max(xp.stack(peaks))

    @cached_property
    def _reach(self) -> float:
        return float(self._peak) + math.sqrt(self.data.xp.finfo(self.data.wide).smallest_normal)

    def _gaps(self, centers: Array, labels: Array) -> Iterator[tuple[slice, Array]]:
        """Chunks of row - centers[label], in exact arithmetic."""
        data, xp = self.data, self.data.xp
        n, d = data.X.shape
        centers = xp.astype(centers, data.wide, copy=False)
        for rows in chunks(n, self._chunk // (2 * d + 6)):
            block = xp.astype(data.X[rows, :], data.wide, copy=False)
            yield rows, block - xp.take(centers, labels[rows], axis=0)

    def _block(self, rows: slice, scale: float) -> _Block:
        data, xp, error = self.data, self.data.xp, self._error
        whole = rows.stop - rows.start == data.X.shape[0]
        if whole and self._only_block is not None and self._only_block.scale == scale:
            return self._only_block
        scaled = (xp.astype(data.X[rows, :], data.wide, copy=False) - self._origin) * scale
        scaled = xp.astype(scaled, self._narrow, copy=False)
        norms = xp.sum(scaled * scaled, axis=1, keepdims=True)
        share = (1 + 5 * error) / (1 - 4 * error) - (1 - error)
        block = _Block(
            xp.concat((scaled, xp.ones_like(norms)), axis=1).T,
            norms[:, 0] * share + self._underflow,
            scale,
        )
        if whole:
            self._only_block = block
        return block

    def _nearest_in(self, rows: slice, centers: Array, factors: Array, block: _Block) -> Array:
        xp = self.data.xp
        scores = factors @ block.columns
        limit = xp.min(scores, axis=0) / (1 - 4 * self._error) + block.allowance
        ruled_out = scores > limit
        labels = xp.astype(xp.argmin(scores, axis=0), xp.int32)
        k, count = scores.shape
        if int(xp.count_nonzero(ruled_out)) == (k - 1) * count:
            return labels
        is_close = xp.count_nonzero(ruled_out, axis=0) < k - 1
        (close,) = xp.nonzero(is_close)
        candidates = ~xp.take(ruled_out, close, axis=1).T
        exact = self._recheck(close + rows.start, candidates, centers)
        return xp.where(is_close, _spread(exact, is_close), labels)

    def _recheck(self, rows: Array, candidates: Array, centers: Array) -> Array:
        """The nearest of each row's candidates, a (rows, k) mask, by direct differences."""
        data, xp = self.data, self.data.xp
        pair_rows, pair_centers = xp.nonzero(candidates)
        pair_rows = xp.take(rows, pair_rows)
        # A device without float64 cannot decide these few pairs, so the host does.
        exact, fetch = (xp, xp.asarray) if data.wide == xp.float64 else (np, to_host)
        costs = []
        for pairs in chunks(pair_rows.shape[0], self._chunk // (2 * centers.shape[1])):
            gap = exact.astype(fetch(xp.take(data.X, pair_rows[pairs], axis=0)), exact.float64)
            gap -= fetch(xp.take(centers, pair_centers[pairs], axis=0))
            costs.append(exact.sum(gap * gap, axis=1))
        flat = exact.reshape(fetch(candidates), (-1,))
        table = exact.where(flat, _spread(exact.concat(costs), flat), exact.inf)
        winners = exact.argmin(exact.reshape(table, candidates.shape), axis=1)
        return data.put(exact.astype(winners, exact.int32))


def _spread(values: Array, mask: Array) -> Array:
    """`values` at the places where `mask` holds, and arbitrary ones of them elsewhere."""
    xp = namespace(values)
    places = xp.cumulative_sum(xp.astype(mask, xp.int32), dtype=xp.int32)
    return xp.take(values, xp.where(mask, places - 1, 0))
