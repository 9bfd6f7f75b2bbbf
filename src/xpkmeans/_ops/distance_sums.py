"""Each of some points' total distance to each cluster's rows: the silhouette's pass."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import csr
from .data import Data
from .grouping import sort_labels
from .namespace import Array, DType, chunks, is_sparse, squared_lengths, to_host

# The side of a block of distances: cache-sized on the host, enough to fill a GPU elsewhere.
_HOST_SIDE, _DEVICE_SIDE = 512, 4096
# Values of the rows that are copied at a time.
_CHUNK_VALUES = 1 << 22


class Precision(NamedTuple):
    """How the products are taken."""

    origin: Array
    """(d,), amid the rows."""
    is_single: bool
    """Whether float32 will do."""


class _SortedRows(NamedTuple):
    """Consecutive rows in the order of their labels."""

    rows: Array
    clusters: NDArray[np.int32]
    members: Array
    """(its clusters, its rows): 1 where a row is in a cluster."""


def sums_to_points(
    data: Data,
    labels: Array,
    k: int,
    points: Array,
    precision: Precision,
    map_blocks: Callable[..., Any] = map,
) -> NDArray[np.float64]:
    """(k, points), on the host. The points are sparse if samples of the rows stay so."""
    (n, d), side, order = data.X.shape, _side(data), sort_labels(data, labels, k)
    tiles = list(chunks(points.shape[0], side))
    columns = [_lift(data, points[tile, :], precision, is_right=True) for tile in tiles]
    sums = np.zeros((k, points.shape[0]))
    size = max(_CHUNK_VALUES // csr.row_values(n, d, data.n_stored) // side, 1) * side
    if data.spare_bytes is not None:
        size = side
    for part in chunks(n, size):
        blocks = _blocks(data, labels, order[part], precision)

        def add_tile(tile: slice, right: Array, blocks: list[_SortedRows] = blocks) -> None:
            for block in blocks:
                table = _distances(data, block.rows, right)
                sums[block.clusters, tile] += to_host(block.members @ table)

        list(map_blocks(add_tile, tiles, columns))
    return sums


def sums_among_rows(
    data: Data, labels: Array, k: int, precision: Precision, map_blocks: Callable[..., Any] = map
) -> NDArray[np.float64]:
    """(k, n): the same with all rows as the points. Each pair is measured once."""
    order = sort_labels(data, labels, k)
    blocks, tiles = (
        _blocks(data, labels, order, precision),
        list(chunks(order.shape[0], _side(data))),
    )
    sums = np.zeros((k, order.shape[0]))

    def add_tile(index: int) -> NDArray[np.float64]:
        """Fill in a tile from the blocks up to it. Returns what it adds to the earlier tiles."""
        own, tile = blocks[index], tiles[index]
        right = _lift(data, csr.take_rows(data, order[tile]), precision, is_right=True)
        back = np.zeros((len(own.clusters), tile.start))
        for block, other in zip(blocks[: index + 1], tiles, strict=False):
            table = _distances(data, block.rows, right)
            sums[block.clusters, tile] += to_host(block.members @ table)
            if block is not own:
                back[:, other] = to_host(table @ own.members.T).T
        return back

    indexes = range(len(blocks))[::-1]  # the longest tasks first
    mirrored = list(map_blocks(add_tile, indexes))
    for index, back in zip(indexes, mirrored, strict=True):
        sums[blocks[index].clusters, : back.shape[1]] += back
    return sums[:, np.argsort(to_host(order))]


def _side(data: Data) -> int:
    return _HOST_SIDE if data.xp is np else _DEVICE_SIDE


def _dtype(data: Data, precision: Precision) -> DType:
    return data.xp.float32 if precision.is_single else data.wide


def _blocks(data: Data, labels: Array, rows: Array, precision: Precision) -> list[_SortedRows]:
    xp, blocks = data.xp, []
    own = xp.take(labels, rows)
    on_host = to_host(own)
    for part in chunks(rows.shape[0], _side(data)):
        clusters = np.unique(on_host[part])
        members = xp.astype(data.put(clusters)[:, None] == own[part], _dtype(data, precision))
        lifted = _lift(data, csr.take_rows(data, rows[part]), precision, is_right=False)
        blocks.append(_SortedRows(lifted, clusters, members))
    return blocks


def _lift(data: Data, rows: Array, precision: Precision, is_right: bool) -> Array:
    """|a - b|^2 = (a, |a|^2, 1) . (-2 b, 1, |b|^2). The right side comes transposed."""
    xp, dtype = data.xp, _dtype(data, precision)
    if is_sparse(rows):
        rows = rows.astype(dtype)
        norms = csr.squared_lengths(rows)[:, None]
    else:
        rows = xp.astype(
            xp.astype(rows, data.wide, copy=False) - precision.origin, dtype, copy=False
        )
        norms = squared_lengths(rows)[:, None]
    if dtype == xp.float64:  # a little low, so that a copy is at 0
        norms = norms * (1 - (2 * rows.shape[1] + 8) * data.epsilons[0])
    ones = xp.ones_like(norms)
    parts = (-2 * rows, ones, norms) if is_right else (rows, norms, ones)
    if not is_sparse(rows):
        lifted = xp.concat(parts, axis=1)
        return lifted.T if is_right else lifted
    # Full columns would make a sparse product dense and slow, so they stay apart.
    return (parts[0].T.tocsr(), norms.T) if is_right else (rows, norms)


def _distances(data: Data, left: Array, right: Array) -> Array:
    xp = data.xp
    if isinstance(left, tuple):
        squares = (left[0] @ right[0]).toarray() + left[1] + right[1]
    else:
        squares = left @ right
    if xp is not np:
        return data.metric.distances(xp, xp.where(squares > 0, squares, 0.0))
    return data.metric.distances(
        xp, np.maximum(squares, _ZEROS[squares.dtype][: squares.shape[1]], out=squares)
    )


# NumPy is several times as fast with an array of zeros as with the number.
_ZEROS = {np.dtype(name): np.zeros(_HOST_SIDE, name) for name in ("float32", "float64")}
