"""The table of distances from every row to every centre."""

from dataclasses import replace

import array_api_compat as compat
import numpy as np

from .._algorithm.footprint import assign_bytes
from .._input import scaling
from .._input.budget import Demand
from .._input.dataset import prepare
from .._input.placement import Placement
from .._input.source import Source
from .._ops.data import Data
from .._ops.namespace import Array, chunks, squared_lengths, to_host
from .._ops.pairwise import origin_of

# Values in a block's temporaries: cache-sized on the host, enough to fill a GPU elsewhere.
_HOST_BLOCK = 1 << 16
_DEVICE_BLOCK = 1 << 22
_LIMITED_BLOCK = 1 << 14
# Shorter blocks would spend more on reading the centres than on multiplying.
_LEAST_ROWS = 256
# Squares from products keep this share of their bits, or are taken again by differences.
_KEPT_BITS = 0.6


def distances_on(
    placement: Placement, *, X: Source, centers: Array, is_spherical: bool, memory_limit: int | None
) -> Array:
    """(n, k) plain distances, or 1 - cosine."""
    (n, d), k = X.shape, centers.shape[0]
    width = k + (0 if X.is_sparse else d)
    rows = max((_HOST_BLOCK if placement.name == "cpu" else _DEVICE_BLOCK) // width, _LEAST_ROWS)
    if memory_limit is not None:  # a block then fits in the scratch that every limit allows for
        rows = max(_LIMITED_BLOCK // width, 1)
    demand = Demand(k, assign_bytes(n, d, k), memory_limit)
    ready = prepare(X, placement, demand, is_spherical=is_spherical, centers=centers)
    data, half_scale = ready.engine.data, ready.half_scale
    if ready.engine.name == "cpu" and not X.is_sparse:
        from .._engines.cpu.exact import distance_table

        return ready.export_rows(data.map_rows(distance_table, ready.centers, half_scale or 1.0))
    return ready.export_rows(data.map_rows(_table, ready.centers, half_scale, rows))


class _Squares:
    """Squared distances to the centres, by products about a point amid them."""

    def __init__(self, data: Data, centers: Array) -> None:
        self._data, self._centers, xp = data, centers, data.xp
        if data.is_plain:  # sparse rows must stay as they are
            self._origin = origin_of(data, centers)
            centers = centers - self._origin
        self._norms = squared_lengths(centers)
        # Reshaping lays them out by column, as a sparse product wants them.
        self._factors = xp.reshape(xp.reshape(-2 * centers.T, (-1,)), centers.T.shape)
        self._least_share = float(xp.finfo(data.wide).eps) ** (1 - _KEPT_BITS)

    def of(self, part: slice) -> Array:
        data, xp = self._data, self._data.xp
        if data.is_plain:
            rows = xp.astype(data.X[part, :], data.wide, copy=False) - self._origin
            norms = squared_lengths(rows)[:, None]
        else:
            rows = data.X[part, :].astype(data.wide)
            norms = rows.power(2) @ xp.ones((rows.shape[1], 1))
        squares = rows @ self._factors
        squares += self._norms
        squares += norms
        # Only a centre about as far out as the row can be near it, so the row's norm is the scale.
        limits = self._least_share * norms
        if xp.min(squares) <= xp.max(limits):
            self._retake(squares, squares <= limits, part.start)
        return squares

    def _retake(self, squares: Array, is_near: Array, first_row: int) -> None:
        data, xp, (k, d) = self._data, self._data.xp, self._centers.shape
        (pairs,) = xp.nonzero(xp.reshape(is_near, (-1,)))
        exact = []
        for some in chunks(pairs.shape[0], _LIMITED_BLOCK // d):
            rows = xp.astype(data.take(first_row + pairs[some] // k), data.wide, copy=False)
            gaps = rows - xp.take(self._centers, pairs[some] % k, axis=0)
            exact.append(squared_lengths(gaps))
        if exact:
            squares[is_near] = xp.concat(exact)


def _table(data: Data, centers: Array, half_scale: float | None, rows: int) -> Array:
    xp, n = data.xp, data.X.shape[0]
    if compat.is_jax_array(centers):  # its arrays cannot be filled in
        host = replace(data, X=to_host(data.X), xp=np, device="cpu")
        return data.put(_table(host, to_host(centers), half_scale, rows))
    squares = _Squares(data, centers)
    table = xp.empty((n, centers.shape[0]), dtype=data.dtype, device=data.device)
    with np.errstate(over="ignore"):
        for part in chunks(n, rows):
            block = squares.of(part)
            block = block / 2 if data.is_spherical else xp.sqrt(block)
            block = block if half_scale is None else scaling.scale(block, 1 / half_scale)
            table[part, :] = xp.astype(block, data.dtype, copy=False)
    return table
