"""Estimates, from a sample of a cluster, of how to split it and what that would save."""

from typing import NamedTuple

from .._data import Data, PerRow, chunks
from .._engines.points import TABLE_ELEMENTS, tiny
from .._namespace import Array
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
    table_rows = TABLE_ELEMENTS // data.X.shape[1]
    size = min(max(table_rows, _LEAST_ROWS), _MOST_ROWS)
    samples = sample_clusters(data, labels, k, clusters, size)
    parts = chunks(clusters.shape[0], table_rows // size)
    splits = [_two_means(data, samples[part, :]) for part in parts]
    return Splits(*map(data.xp.concat, zip(*splits, strict=True)))


def _two_means(data: Data, samples: Array) -> Splits:
    """Two-means on each sample, from the plane through its mean and across its farthest row."""
    xp, size = data.xp, samples.shape[1]
    rows = xp.astype(data.take(xp.reshape(samples, (-1,))), data.wide, copy=False)
    rows = xp.reshape(rows, (*samples.shape, -1))
    # Sums as products with ones, since NumPy is slow to sum along a short or a middle axis.
    middle = xp.ones_like(rows[:1, None, :, 0]) @ rows / size
    gaps = rows - middle
    columns = xp.matrix_transpose(gaps)
    costs = xp.ones_like(middle) @ (columns * columns)
    far = xp.take_along_axis(gaps, xp.argmax(costs, axis=2, keepdims=True), axis=1)
    near = -far
    for _ in range(_ITERATIONS):
        normal = far - near
        plane = xp.sum(normal * (far + near), axis=2, keepdims=True) / 2
        is_far = xp.astype(normal @ columns > plane, data.wide)
        n_far = xp.sum(is_far, axis=2, keepdims=True)
        total = is_far @ gaps  # and its negative for the other half, since the gaps sum to 0
        far = total / xp.where(n_far > 0, n_far, 1.0)
        near = total / xp.where(n_far < size, n_far - size, -1.0)
    saved = xp.sum(total * (far - near), axis=(1, 2))
    shares = saved / (xp.sum(costs, axis=(1, 2)) + tiny(data))
    return Splits(shares, (middle + near)[:, 0, :], (middle + far)[:, 0, :])
