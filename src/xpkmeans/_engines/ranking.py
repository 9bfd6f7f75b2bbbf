"""`Engine.rank` for any engine: a table shortlists the centres, and its `costs` decide."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .._ops.csr import row_values
from .._ops.data import Metric
from .._ops.namespace import Array, Namespace, chunks, namespace
from .._ops.pairwise import TABLE_ELEMENTS, distance_table, table_error
from .._ops.scatter import affordable

if TYPE_CHECKING:
    from .base import Engine

_VALUE_BYTES = 64
_WIDENING = 4


class _Squared(Metric):
    def distances(self, xp: Namespace, squares: Array) -> Array:
        return squares


def rank_by_table(
    engine: "Engine", centers: Array, count: int, prices: Array | None, weights: Array | None
) -> tuple[Array, Array]:
    data, xp, (n, d) = engine.data, engine.data.xp, engine.data.X.shape
    size = affordable(TABLE_ELEMENTS, _VALUE_BYTES, data.spare_bytes)
    centers, found = xp.astype(centers, data.wide, copy=False), []
    for part in chunks(n, size // (centers.shape[0] + row_values(n, d, data.n_stored))):
        extras = data.put([[0.0]], data.wide) if prices is None else prices[None, :]
        extras = extras if weights is None else extras * (1 / weights[part, None])
        found.append(_rank_chunk(engine.subset(data.X[part, :], None), centers, count, extras))
    labels, costs = (xp.concat(each) for each in zip(*found, strict=True))
    return labels, costs


def _rank_chunk(engine: "Engine", centers: Array, count: int, extras: Array) -> tuple[Array, Array]:
    data, xp, k = engine.data, engine.data.xp, centers.shape[0]
    floors = distance_table(replace(data, metric=_Squared(), dtype=data.wide), centers)
    floors = floors * (1 - table_error(data)) + extras
    width = count
    while True:
        shortlist, rest = _lowest(floors, width)
        costs = [engine.costs(centers, xp.astype(shortlist[:, j], xp.int32)) for j in range(width)]
        table = xp.stack(costs, axis=1)
        keys = table + xp.take_along_axis(xp.broadcast_to(extras, floors.shape), shortlist, axis=1)
        order = xp.argsort(keys, axis=1, stable=True)[:, :count]
        if width == k or xp.all(xp.take_along_axis(keys, order[:, -1:], axis=1) < rest):
            labels, costs = (xp.take_along_axis(each, order, axis=1) for each in (shortlist, table))
            return xp.astype(labels, xp.int32), costs
        width = min(_WIDENING * width, k)


def _lowest(table: Array, count: int) -> tuple[Array, Array]:
    """The ascending places of each row's `count` lowest values; and the next value, if any."""
    xp, last = namespace(table), min(count, table.shape[1] - 1)
    order = np.argpartition(table, last, axis=1) if xp is np else xp.argsort(table, axis=1)
    rest = xp.take_along_axis(table, order[:, last : last + 1], axis=1)
    return xp.sort(order[:, :count], axis=1), rest
