"""Estimates, from a sample of a cluster, of how to split it and what that would save."""

from typing import NamedTuple

from .._data import Data, chunks
from .._namespace import Array
from .points import TABLE_ELEMENTS, tiny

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


def estimate_splits(data: Data, labels: Array, k: int, clusters: Array) -> Splits:
    """None of the `clusters` may be empty."""
    table_rows = TABLE_ELEMENTS // data.X.shape[1]
    size = min(max(table_rows, _LEAST_ROWS), _MOST_ROWS)
    samples = _sample(data, labels, k, clusters, size)
    parts = chunks(clusters.shape[0], table_rows // size)
    splits = [_two_means(data, samples[part, :]) for part in parts]
    return Splits(*map(data.xp.concat, zip(*splits, strict=True)))


def _sample(data: Data, labels: Array, k: int, clusters: Array, size: int) -> Array:
    """(clusters, size): rows evenly spaced through each cluster's weight."""
    xp = data.xp
    is_asked = xp.any(data.arange(k)[:, None] == clusters, axis=1)
    (rows,) = xp.nonzero(xp.take(is_asked, labels))
    keys = xp.take(labels, rows)
    keys = xp.astype(keys, xp.int16) if k < 1 << 15 else keys  # short keys sort in linear time
    order = xp.argsort(keys, stable=True)
    rows, keys = xp.take(rows, order), xp.take(keys, order)
    wanted = xp.astype(clusters, keys.dtype)
    starts, ends = xp.searchsorted(keys, wanted), xp.searchsorted(keys, wanted, side="right")
    shares = (xp.astype(data.arange(size), data.wide) + 0.5) / size
    if data.weights is None:
        steps = xp.astype(ends - starts, data.wide)[:, None] * shares
        places = starts[:, None] + xp.astype(steps, starts.dtype)
    else:
        totals = xp.cumulative_sum(xp.take(data.weights, rows), include_initial=True)
        low, high = xp.take(totals, starts)[:, None], xp.take(totals, ends)[:, None]
        places = xp.searchsorted(totals, xp.reshape(low + (high - low) * shares, (-1,))) - 1
        places = xp.reshape(places, (-1, size))
        places = xp.minimum(xp.maximum(places, starts[:, None]), ends[:, None] - 1)
    return xp.reshape(xp.take(rows, xp.reshape(places, (-1,))), places.shape)


def _two_means(data: Data, samples: Array) -> Splits:
    """Two-means on each sample, from the plane through its mean and across its farthest row."""
    xp, size = data.xp, samples.shape[1]
    rows = xp.astype(xp.take(data.X, xp.reshape(samples, (-1,)), axis=0), data.wide, copy=False)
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
