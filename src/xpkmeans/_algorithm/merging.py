"""Merges of two clusters into one, at Ward's cost: the rise in their sum of squares."""

from .._data import Data, chunks
from .._namespace import Array
from .grouping import look_up
from .pairs import disjoint
from .points import TABLE_ELEMENTS, Points, tiny


def cheapest_merges(
    data: Data, centers: Array, weights: Array, most: int
) -> tuple[Array, Array, Array]:
    """From one to `most` pairs that share no cluster, cheapest first: both indexes, and the cost."""
    xp, k = data.xp, centers.shape[0]
    points, clusters = Points(data, centers), data.arange(k)
    lightness = 1 / (weights + tiny(data))
    partners, costs = [], []
    for part in chunks(k, TABLE_ELEMENTS // k):
        table = points.distances_among(clusters[part]) / (lightness[part, None] + lightness)
        table = xp.where(clusters[part, None] == clusters, xp.inf, table)
        partners.append(xp.argmin(table, axis=1))
        costs.append(xp.min(table, axis=1))
    cost = xp.concat(costs)
    ones = xp.argsort(cost, stable=True)[: min(2 * most, k)]  # a pair is mostly listed twice
    others = xp.take(xp.concat(partners), ones)
    (free,) = xp.nonzero(disjoint(data, ones, others))
    free = free[: min(most, free.shape[0])]
    ones, others = xp.take(ones, free), xp.take(others, free)
    # In order of index, since rounding decides which way round a pair comes first.
    return xp.minimum(ones, others), xp.maximum(ones, others), xp.take(cost, ones)


def merge_down(data: Data, centers: Array, weights: Array, k: int) -> Array:
    """The k centres that are left after the cheapest merges."""
    xp = data.xp
    while (count := centers.shape[0]) > k:
        keepers, leavers, _ = cheapest_merges(data, centers, weights, count - k)
        clusters = data.arange(count)
        kept, left = xp.take(centers, keepers, axis=0), xp.take(centers, leavers, axis=0)
        joint = xp.take(weights, keepers) + xp.take(weights, leavers)
        share = xp.astype(xp.take(weights, leavers) / (joint + tiny(data)), data.dtype)[:, None]
        centers = look_up(data, clusters, keepers, (1 - share) * kept + share * left, centers)
        weights = look_up(data, clusters, keepers, joint, weights)
        (staying,) = xp.nonzero(look_up(data, clusters, leavers, keepers, clusters) == clusters)
        centers, weights = xp.take(centers, staying, axis=0), xp.take(weights, staying)
    return centers
