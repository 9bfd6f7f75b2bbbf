"""Cells of nearby centres, so that no step compares all of many centres, or all rows with them."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._engines.base import Engine
from .._ops.csr import row_values, take_rows
from .._ops.data import Data, PerRow
from .._ops.grouping import group_by
from .._ops.namespace import Array, chunks
from .._ops.pairwise import TABLE_ELEMENTS
from .._ops.per_row import first_cluster, kth_largest
from .update import update_for

_LEAST_CELL = 64
# A row meets the centres of about this many cells.
_NEARBY_CELLS = 8


class Cells(NamedTuple):
    pivots: Array
    """(cells, d): the middle of each."""
    homes: Array
    """(k,): each centre's cell."""


def cell_size(k: int) -> int:
    """The centres in an average cell. Comparing all centres with all cells takes k^1.5 steps."""
    return max(math.isqrt(k) // 2, _LEAST_CELL)


def divide(engine: Engine, centers: Array, size: int, turn: int = 0) -> Cells:
    """Cells of about `size` centres. Each `turn` draws other borders."""
    data, k = engine.data, centers.shape[0]
    rows = np.random.default_rng(turn).choice(k, -(-k // size), replace=False)
    points = engine.subset(data.xp.astype(centers, data.dtype, copy=False), None)
    pivots = points.data.rows(data.put(rows))
    pivots = update_for(points, points.nearest(pivots), pivots).centers
    return Cells(pivots, points.nearest(pivots))


def label_nearby(engine: Engine, centers: Array, cells: Cells, row_cells: PerRow) -> PerRow:
    """Each row's nearest centre among those in its cell, and those that are nearest to the cell."""
    lists = tuple(_candidates(engine, centers, cells))
    edges = [0, *itertools.accumulate(each.shape[0] for each in lists)]
    return engine.map_shards(_label_shard, centers, row_cells, engine.data.xp.concat(lists), edges)


def cells_of_rows(data: Data, cells: Cells, labels: PerRow) -> PerRow:
    """Each row goes with its centre, which is therefore among those that it meets."""
    return data.map(_homes_of, labels, cells.homes)


def _homes_of(part: Data, labels: Array, homes: Array) -> Array:
    return part.xp.take(homes, labels)


def _candidates(engine: Engine, centers: Array, cells: Cells) -> Iterator[Array]:
    xp, k, points = engine.data.xp, centers.shape[0], engine.subset(centers, None)
    count, together = min(_NEARBY_CELLS * cell_size(k), k), first_cluster(points.data)
    for cell in range(cells.pivots.shape[0]):
        nearness = -points.costs(cells.pivots[cell : cell + 1, :], together)
        is_met = (nearness >= kth_largest(nearness, count)) | (cells.homes == cell)
        yield xp.astype(xp.nonzero(is_met)[0], xp.int32)


def _label_shard(
    engine: Engine, centers: Array, row_cells: Array, candidates: Array, edges: list[int]
) -> Array:
    data, xp, found = engine.data, engine.data.xp, []
    n, d = data.X.shape
    size = TABLE_ELEMENTS // row_values(n, d, data.n_stored)
    groups = group_by(data, row_cells, len(edges) - 1)
    for cell, rows in groups:
        listed = candidates[edges[cell] : edges[cell + 1]]
        nearby = xp.take(centers, listed, axis=0)
        for part in chunks(rows.shape[0], size):
            labels = engine.subset(take_rows(data, rows[part]), None).nearest(nearby)
            found.append(xp.take(listed, labels))
    order = xp.concat([rows for _, rows in groups])
    return xp.take(xp.concat(found), xp.argsort(order, stable=False))
