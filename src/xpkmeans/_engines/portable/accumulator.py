"""The portable engine's exact sums and costs, a chunk of rows at a time."""

from collections.abc import Iterator

import numpy as np

from ..._ops.data import Data
from ..._ops.exact_sums import OFFSET, USUAL_LIMBS, Grid, scalar_terms, split
from ..._ops.namespace import Array, chunks, ordered_sum
from ..._ops.scatter import scatter_add


def add_rows(
    sums: list[Array],
    data: Data,
    grid: Grid,
    anchors: Array,
    rows: Array | None,
    clusters: Array,
    signs: Array | None,
    chunk: int,
) -> None:
    """Add the rows to those clusters, or with a sign of -1 take them out. None means all, and 1.

    `sums` receives new arrays.
    """
    xp, b, k, weights = data.xp, data.n_problems, anchors.shape[0], data.weights
    table = data.put(grid.rounders, data.wide)
    if weights is not None and rows is not None:
        weights = xp.take(weights, rows)
    if signs is not None:
        weights = signs if weights is None else weights * signs
    for part, gap in gaps(data, rows, anchors, clusters, chunk):
        own = None if weights is None else weights[part]
        rounders = table if b == 1 else xp.take(table, clusters[part] // (k // b), axis=0)
        scalars = scalar_terms(data, ordered_sum(gap * gap), own)
        offsets = gap if own is None else gap * own[:, None]
        limbs = (
            split(offsets, [rounders[:, limb, OFFSET:] for limb in range(grid.offset_limbs)]),
            split(scalars, [rounders[:, limb, :OFFSET] for limb in range(grid.scalar_limbs)]),
        )
        for first, parts in zip((0, grid.offset_limbs), limbs, strict=True):
            for limb, terms in enumerate(parts):
                if limb < USUAL_LIMBS or xp is not np or terms.any():
                    change = scatter_add(clusters[part], terms, k, data.spare_bytes, is_exact=True)
                    sums[first + limb] = sums[first + limb] + change


def gaps(
    data: Data, rows: Array | None, centers: Array, clusters: Array, chunk: int
) -> Iterator[tuple[slice, Array]]:
    """Chunks of X[rows] - centers[clusters], in the dtype `data.wide`. None stands for all rows."""
    xp, d = data.xp, centers.shape[1]
    centers = xp.astype(centers, data.wide, copy=False)
    for part in chunks(clusters.shape[0], chunk // (2 * d + 6)):
        block = data.X[part, :] if rows is None else data.take(rows[part])
        own = xp.take(centers, clusters[part], axis=0)
        yield part, xp.astype(block, data.wide, copy=False) - own
