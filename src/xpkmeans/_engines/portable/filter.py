"""Nearest centres by matrix products, and by direct differences where those cannot tell.

Arrays here have a leading axis for the stacked problems, each with its own origin and scale.
docs/how-it-works.md derives the rounding bound.
"""

import math
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import array_api_compat as compat
import numpy as np

from ..._ops.data import Data
from ..._ops.grouping import with_entries
from ..._ops.namespace import (
    Array,
    chunks,
    joined,
    namespace,
    ordered_sum,
    squared_lengths,
    takes_writes,
    to_host,
)
from ..._ops.pairwise import SAMPLE_ROWS, median

# The largest magnitude is scaled to here: float32 then holds the squared norm of any row, and
# still that of a row 10^30 times smaller.
_PEAK = 2.0**48
# Centres may lie this many times beyond it. So a fit keeps one scale, even for unit centres.
_HEADROOM = 16
# Up to here, NumPy finds a minimum far sooner across lines than along them.
_FEW_CENTERS = 100


class _Block(NamedTuple):
    """Rows as the filter takes them."""

    points: Array
    """(b, rows, d + 1): the centred and scaled rows, then ones that pick up the centres' norms."""
    norms: Array
    """(b * rows,): their squared lengths."""


class _Codebook(NamedTuple):
    centers: Array
    """(b, k, d), exact."""
    factors: Array
    """(b, d + 1, k): the product of points with these is their scores."""
    scale: Array


class Filter:
    def __init__(self, data: Data, chunk: int) -> None:
        xp, d = data.xp, data.X.shape[1]
        self._data, self._chunk = data, chunk
        self._X = X = xp.reshape(data.X, (data.n_problems, -1, d))
        # Other libraries may quietly multiply float32 in a narrower format.
        honest = xp is np or (
            compat.is_cupy_namespace(xp) and os.environ.get("CUPY_TF32", "0") == "0"
        )
        self._narrow = xp.float32 if honest and d <= 4096 else data.wide
        precision = xp.finfo(self._narrow)
        operands = 2.0**-6 if self._narrow == xp.float32 and not honest else 0.0
        # A score is off by at most error * (|row|^2 + |centre|^2).
        self._error = min((2 * d + 8) * float(precision.eps) + operands, 0.2)
        self._underflow = 8 * d * float(precision.smallest_normal)
        self._row_bytes = (d + 2) * precision.bits // 8
        sample = xp.astype(X[:, :: -(-X.shape[1] // SAMPLE_ROWS), :], data.wide)
        self._origin = median(data, xp.permute_dims(sample, (1, 0, 2)))[:, None, :]
        self.reset()

    @cached_property
    def magnitudes(self) -> Array:
        """As `Engine.magnitudes`."""
        data, xp, (b, n, d) = self._data, self._data.xp, self._X.shape
        dtype, found = data.wide if data.X.dtype == data.wide else data.dtype, []
        for problems, rows in _tiles(b, n, self._chunk // d):
            sizes = xp.abs(xp.astype(self._X[problems, rows, :], dtype, copy=False))
            least = _extreme(xp.min, xp.where(sizes > 0, sizes, xp.inf))
            found.append((_extreme(xp.max, sizes), least))
        peaks, leasts = (xp.reshape(xp.concat(each), (b, -1)) for each in zip(*found, strict=True))
        return xp.astype(xp.stack((xp.max(peaks, axis=1), xp.min(leasts, axis=1))), data.wide)

    def reset(self) -> None:
        self._kept: list[_Block] = []

    def nearest(
        self, centers: Array, room: int, rows: Array = None, margins: Array = None
    ) -> Array:
        """Flat labels. Blocks that fit in `room` bytes serve every such call until `reset`.

        One problem in NumPy may ask for only some ascending `rows`. Their `margins` then receive
        the least by which any other centre is farther from them than their own.
        """
        data, xp, (b, _, d) = self._data, self._data.xp, self._X.shape
        centers = xp.reshape(xp.astype(centers, data.wide, copy=False), (b, -1, d))
        sizes = _extreme(xp.max, xp.abs(centers))
        reach = self.magnitudes[0, :, None, None] + math.sqrt(xp.finfo(data.wide).smallest_normal)
        if not xp.all(sizes <= _HEADROOM * reach):
            reach, room = xp.maximum(reach, sizes), 0
        book = self._codebook(centers, _PEAK / reach)

        found, done = [], 0
        for problems, block in self._blocks(book, room, rows):
            labels, best, second = self._two_lowest(block, problems, book)
            limit = self._limit(block, best)
            found.append((xp.astype(labels, xp.int32), ~(second > limit)))
            if margins is not None:
                part, done = slice(done, done + len(best)), done + len(best)
                scaled = self._margins(block, limit, second)
                margins[part if rows is None else rows[part]] = scaled / book.scale[0, 0]
        labels, is_close = map(joined, zip(*found, strict=True))
        return self._recheck(labels, is_close, book, rows)

    def _blocks(
        self, book: _Codebook, room: int, rows: Array | None
    ) -> Iterator[tuple[slice, _Block]]:
        """(problems, packed rows), about a chunk at a time."""
        (b, n, _), picked = self._X.shape, list[_Block]()
        size = self._chunk // sum(book.centers.shape[1:])
        for index, (problems, part) in enumerate(_tiles(b, n, size)):
            X = self._X[problems, part, :]
            room -= X.shape[0] * X.shape[1] * self._row_bytes
            if room >= 0 and index == len(self._kept):
                self._kept.append(self._pack(X, problems, book))
            if rows is None:
                yield problems, self._kept[index] if room >= 0 else self._pack(X, problems, book)
                continue
            own = rows[slice(*rows.searchsorted((part.start, part.stop)))] - part.start
            if room >= 0:
                points, norms = self._kept[index]
                picked.append(_Block(points.take(own, axis=1), norms.take(own)))
            else:
                picked.append(self._pack(X.take(own, axis=1), problems, book))
            if part.stop == n or 2 * sum(len(block.norms) for block in picked) >= size:
                points, norms = zip(*picked, strict=True)
                picked.clear()
                yield problems, _Block(np.concat(points, axis=1), np.concat(norms))

    def _codebook(self, centers: Array, scale: Array) -> _Codebook:
        xp = self._data.xp
        scaled = (centers - self._origin) * scale
        norms = xp.sum(scaled * scaled, axis=2, keepdims=True)
        factors = xp.concat((-2 * scaled, (1 - self._error) * norms), axis=2)
        factors = xp.permute_dims(xp.astype(factors, self._narrow, copy=False), (0, 2, 1))
        return _Codebook(centers, factors, scale)

    def _pack(self, X: Array, problems: slice, book: _Codebook) -> _Block:
        xp = self._data.xp
        scaled = xp.astype(X, self._data.wide, copy=False) - self._origin[problems, ...]
        scaled *= book.scale[problems, ...]
        scaled = xp.astype(scaled, self._narrow, copy=False)
        norms = squared_lengths(scaled)
        points = xp.concat((scaled, xp.ones_like(norms)[..., None]), axis=2)
        return _Block(points, xp.reshape(norms, (-1,)))

    def _scores(self, block: _Block, problems: slice, book: _Codebook) -> Array:
        """(b * rows, k)."""
        scores = block.points @ book.factors[problems, ...]
        return self._data.xp.reshape(scores, (-1, scores.shape[2]))

    def _limit(self, block: _Block, best: Array) -> Array:
        """No centre that scores above this can be the nearest."""
        error = self._error
        share = (1 + 5 * error) / (1 - 4 * error) - (1 - error)
        return best / (1 - 4 * error) + (block.norms * share + self._underflow)

    def _margins(self, block: _Block, limit: Array, second: Array) -> Array:
        """The least distance to any other centre, less the greatest distance to the best one."""
        lower = second + ((1 - 2 * self._error) * block.norms - self._underflow)
        upper = limit + block.norms
        return np.sqrt(np.maximum(lower, 0)) * (1 - self._error) - np.sqrt(upper)

    def _two_lowest(self, block: _Block, problems: slice, book: _Codebook) -> tuple[Array, ...]:
        """For each row: the centre of its lowest score, that score, and the next."""
        if self._data.xp is not np or (k := book.centers.shape[1]) > _FEW_CENTERS:
            return _two_lowest(self._scores(block, problems, book))
        scores = np.empty((k, *block.points.shape[:2]), self._narrow)
        np.matmul(book.factors[problems].mT, block.points.mT, out=scores.swapaxes(0, 1))
        return _two_lowest_by_center(scores.reshape(k, -1))

    def _recheck(
        self, labels: Array, is_close: Array, book: _Codebook, rows: Array | None
    ) -> Array:
        """The close rows of the whole pass are decided together, so the host seldom waits."""
        xp = self._data.xp
        (places,) = xp.nonzero(is_close)
        if not places.shape[0]:
            return labels
        table, cells = self._by_problem(places if rows is None else rows[places])
        size = self._chunk // (2 * book.centers.shape[1] + self._X.shape[2])
        tiles = _tiles(table.shape[0], table.shape[1], size)
        exact = joined([self._decide(table[tile], tile[0], book) for tile in tiles])
        return with_entries(labels, places, exact if cells is None else xp.take(exact, cells))

    def _by_problem(self, rows: Array) -> tuple[Array, Array | None]:
        """A table with as many of the ascending rows for each problem, and their places in it.

        Any of a problem's own rows may fill up its line. A single problem needs no places.
        """
        data, xp, (b, n, _), count = self._data, self._data.xp, self._X.shape, rows.shape[0]
        if b == 1:
            return rows[None, :], None
        owners, problems = rows // n, data.arange(b)
        firsts = xp.searchsorted(owners, problems)
        ranks = data.arange(count) - xp.take(firsts, owners)
        width = int(xp.max(ranks)) + 1
        places = xp.reshape(firsts[:, None] + data.arange(width), (-1,)) % count
        table = xp.reshape(xp.take(rows, places) % n, (b, width)) + problems[:, None] * n
        return table, owners * width + ranks

    def _decide(self, rows: Array, problems: slice, book: _Codebook) -> Array:
        """For (b, m) rows: the nearest of the centres that their scores do not rule out."""
        data, xp, (_, k, d) = self._data, self._data.xp, book.centers.shape
        X = data.take(xp.reshape(rows, (-1,)))
        block = self._pack(xp.reshape(X, (*rows.shape, d)), problems, book)
        scores = self._scores(block, problems, book)
        is_candidate = ~(scores > self._limit(block, xp.min(scores, axis=1))[:, None])
        (pairs,) = xp.nonzero(xp.reshape(is_candidate, (-1,)))
        pair_rows, pair_centers = pairs // k, pairs % k
        if rows.shape[0] > 1:
            pair_centers += pair_rows // rows.shape[1] * k
        centers = xp.reshape(book.centers[problems, ...], (-1, d))
        # A device without float64 cannot decide these few pairs, so the host does.
        exact, fetch = (xp, xp.asarray) if data.wide == xp.float64 else (np, to_host)
        costs = []
        for part in chunks(pairs.shape[0], self._chunk // (2 * d)):
            gap = exact.astype(fetch(xp.take(X, pair_rows[part], axis=0)), exact.float64)
            gap -= fetch(xp.take(centers, pair_centers[part], axis=0))
            costs.append(ordered_sum(gap * gap))
        table = exact.full_like(fetch(is_candidate), exact.inf, dtype=exact.float64)
        table = with_entries(exact.reshape(table, (-1,)), fetch(pairs), joined(costs))
        winners = exact.argmin(exact.reshape(table, (-1, k)), axis=1)
        return data.put(exact.astype(winners, exact.int32))


def _tiles(b: int, n: int, size: int) -> Iterator[tuple[slice, slice]]:
    """(problems, rows) in order, some `size` rows at a time: whole problems, or part of one."""
    return ((problems, rows) for problems in chunks(b, size // n) for rows in chunks(n, size))


def _extreme(reduce: Callable[..., Array], values: Array) -> Array:
    """(b, 1, 1): each problem's maximum or minimum."""
    # CuPy gives each result of a partial reduction one block of threads, even the only result.
    return reduce(values, axis=(1, 2) if values.shape[0] > 1 else None, keepdims=True)


def _two_lowest(scores: Array) -> tuple[Array, Array, Array]:
    """For each row: the place of its lowest score, that score, and the next. It spoils `scores`."""
    xp, (n, k), device = namespace(scores), scores.shape, compat.device(scores)
    labels = xp.argmin(scores, axis=1)
    if not takes_writes(scores):
        others = xp.where(labels[:, None] == xp.arange(k, device=device), xp.inf, scores)
        return labels, xp.min(scores, axis=1), xp.min(others, axis=1)
    flat, starts = scores.reshape(-1), xp.arange(0, n * k, k)
    places = starts + labels
    best = flat.take(places)
    flat[places] = xp.inf
    return labels, best, flat.take(starts + xp.argmin(scores, axis=1))  # NumPy's `min` is slower


def _two_lowest_by_center(scores: Array) -> tuple[Array, Array, Array]:
    """`_two_lowest` for NumPy's scores with a line for each centre."""
    (k, n), best = scores.shape, scores.min(axis=0)
    labels = ((scores == best).view(np.uint8) * np.arange(k, dtype=np.uint8)[:, None]).max(axis=0)
    scores.reshape(-1)[labels * np.intp(n) + np.arange(n)] = np.inf
    return labels, best, scores.min(axis=0)
