"""Estimates, from a sample of a cluster, of how to split it and what that would save."""

from typing import NamedTuple

from ..._data import Data, PerRow, chunks
from ..._engines.points import TABLE_ELEMENTS, tiny
from ..._namespace import Array
from ..gaps import Gaps, SparseGaps
from ..samples import row_values, stays_sparse
from .members import sample_clusters

# Enough rows to see two groups in a cluster, or as few as must do where rows are very long.
_MOST_ROWS = 96
_LEAST_ROWS = 8
# Two distinct groups part at once.
_ITERATIONS = 2


class Splits(NamedTuple):
    shares: Array
    """(clusters,): the share of its error that splitting each cluster would save."""
    nears: Array
    """(clusters, d): the means of one half."""
    fars: Array
    """(clusters, d): the means of the half with the farthest row."""


def estimate_splits(data: Data, labels: PerRow, k: int, clusters: Array) -> Splits:
    """None of the `clusters` may be empty."""
    (n, d), measure = data.X.shape, SparseGaps if stays_sparse(data) else Gaps
    table_rows = TABLE_ELEMENTS // row_values(n, d, data.n_stored)
    size = min(max(table_rows, _LEAST_ROWS), _MOST_ROWS)
    samples = sample_clusters(data, labels, k, clusters, size)
    parts = chunks(clusters.shape[0], min(table_rows // size, TABLE_ELEMENTS // d))
    splits = [_two_means(data, measure(data, samples[part, :])) for part in parts]
    return Splits(*map(data.xp.concat, zip(*splits, strict=True)))


def _two_means(data: Data, gaps: Gaps) -> Splits:
    """Two-means on each sample, from the plane through its mean and across its farthest row."""
    xp, middle, costs, size = data.xp, gaps.middle, gaps.costs, gaps.costs.shape[2]
    is_farthest = data.arange(size) == xp.argmax(costs, axis=2, keepdims=True)
    far = gaps.total(xp.astype(is_farthest, data.wide))
    near = -far
    for _ in range(_ITERATIONS):
        normal = far - near
        plane = xp.sum(normal * (far + near), axis=2, keepdims=True) / 2
        is_far = xp.astype(gaps.along(normal) > plane, data.wide)
        n_far = xp.sum(is_far, axis=2, keepdims=True)
        total = gaps.total(is_far)  # and its negative for the other half, since the gaps sum to 0
        far = total / xp.where(n_far > 0, n_far, 1.0)
        near = total / xp.where(n_far < size, n_far - size, -1.0)
    saved = xp.sum(total * (far - near), axis=(1, 2))
    shares = saved / (xp.sum(costs, axis=(1, 2)) + tiny(data))
    return Splits(shares, (middle + near)[:, 0, :], (middle + far)[:, 0, :])
