"""Estimates, from samples of single clusters, of what removing or splitting them would bring."""

from typing import NamedTuple

from .._data import Data, chunks
from .._namespace import Array
from .points import Points

_SAMPLE_ROWS = 96
_SPLIT_ITERATIONS = 3
_TABLE_ELEMENTS = 1 << 21


class Splits(NamedTuple):
    shares: Array
    """(clusters,): the share of its error that splitting each cluster would save."""
    halves: tuple[Array, Array]
    """Two (clusters, d): the means of the halves."""


def neighbours(data: Data, centers: Array) -> tuple[Array, Array]:
    """Each centre's nearest other centre, and its squared distance."""
    xp, k = data.xp, centers.shape[0]
    points, indexes = Points(data, centers), data.arange(k)
    nearest, distances = [], []
    for part in chunks(k, _TABLE_ELEMENTS // k):
        table = points.distances_among(indexes[part])
        table = xp.where(indexes[part, None] == indexes, xp.inf, table)
        nearest.append(xp.argmin(table, axis=1))
        distances.append(xp.min(table, axis=1))
    return xp.concat(nearest), xp.concat(distances)


def sample_clusters(data: Data, labels: Array, k: int, clusters: Array) -> Array:
    """(clusters, sample): rows evenly spaced through each cluster's weight. No cluster is empty."""
    xp = data.xp
    is_asked = xp.any(data.arange(k)[:, None] == clusters, axis=1)
    (rows,) = xp.nonzero(xp.take(is_asked, labels))
    keys = xp.take(labels, rows)
    keys = xp.astype(keys, xp.int16) if k < 1 << 15 else keys  # short keys sort in linear time
    order = xp.argsort(keys, stable=True)
    rows, keys = xp.take(rows, order), xp.take(keys, order)
    wanted = xp.astype(clusters, keys.dtype)
    starts, ends = xp.searchsorted(keys, wanted), xp.searchsorted(keys, wanted, side="right")
    shares = (xp.astype(data.arange(_SAMPLE_ROWS), data.wide) + 0.5) / _SAMPLE_ROWS
    if data.weights is None:
        steps = xp.astype(ends - starts, data.wide)[:, None] * shares
        places = starts[:, None] + xp.astype(steps, starts.dtype)
    else:
        totals = xp.cumulative_sum(xp.take(data.weights, rows), include_initial=True)
        low, high = xp.take(totals, starts)[:, None], xp.take(totals, ends)[:, None]
        places = xp.searchsorted(totals, xp.reshape(low + (high - low) * shares, (-1,))) - 1
        places = xp.reshape(places, (-1, _SAMPLE_ROWS))
        places = xp.minimum(xp.maximum(places, starts[:, None]), ends[:, None] - 1)
    return xp.reshape(xp.take(rows, xp.reshape(places, (-1,))), places.shape)


def removal_costs(data: Data, centers: Array, clusters: Array, samples: Array) -> Array:
    """For each cluster, how much farther its rows' second-nearest centre is, on average."""
    xp, (k, d) = data.xp, centers.shape
    points, indexes, costs = Points(data, centers), data.arange(k), []
    for part in chunks(clusters.shape[0], _TABLE_ELEMENTS // (_SAMPLE_ROWS * (k + d))):
        rows = data.rows(xp.reshape(samples[part, :], (-1,)))
        table = xp.reshape(points.distances_from(rows), (-1, _SAMPLE_ROWS, k))
        is_own = clusters[part, None, None] == indexes
        second = xp.min(xp.where(is_own, xp.inf, table), axis=2)
        costs.append(xp.mean(second - xp.min(table, axis=2), axis=1))
    return xp.concat(costs)


def splits(data: Data, samples: Array) -> Splits:
    """Two-means on each cluster's sample, from the plane across its farthest row."""
    xp, d = data.xp, data.X.shape[1]
    tiny = float(xp.finfo(data.wide).smallest_normal)
    shares, nears, fars = [], [], []
    for part in chunks(samples.shape[0], _TABLE_ELEMENTS // (_SAMPLE_ROWS * d)):
        rows = xp.astype(data.rows(xp.reshape(samples[part, :], (-1,))), data.wide, copy=False)
        rows = xp.reshape(rows, (-1, _SAMPLE_ROWS, d))
        middle = xp.mean(rows, axis=1, keepdims=True)
        gaps = rows - middle
        costs = xp.sum(gaps * gaps, axis=2, keepdims=True)
        far = xp.take_along_axis(gaps, xp.argmax(costs, axis=1, keepdims=True), axis=1)
        near = -far
        for _ in range(_SPLIT_ITERATIONS):
            normal = xp.matrix_transpose(far - near)
            is_far = xp.matrix_transpose(
                xp.astype(gaps @ normal > ((far + near) / 2) @ normal, data.wide)
            )
            n_far = xp.sum(is_far, axis=2, keepdims=True)
            total = is_far @ gaps  # and its negative for the other half, since the gaps sum to 0
            far = total / xp.where(n_far > 0, n_far, 1.0)
            near = -total / xp.where(n_far < _SAMPLE_ROWS, _SAMPLE_ROWS - n_far, 1.0)
        saved = xp.sum(total * (far - near), axis=(1, 2))
        shares.append(saved / (xp.sum(costs, axis=(1, 2)) + tiny))
        nears.append((middle + near)[:, 0, :])
        fars.append((middle + far)[:, 0, :])
    return Splits(xp.concat(shares), (xp.concat(nears), xp.concat(fars)))
