"""Merges of two clusters into one, at Ward's cost: the rise in their sum of squares."""

from collections.abc import Iterator
from typing import NamedTuple

from ..._ops.data import Data
from ..._ops.grouping import disjoint, look_up
from ..._ops.namespace import Array, chunks
from ..._ops.pairwise import TABLE_ELEMENTS, Points, tiny


class Merges(NamedTuple):
    """Pairs of clusters, cheapest first. No cluster is in two of them."""

    keepers: Array
    leavers: Array
    costs: Array


def cheapest_merges(data: Data, centers: Array, weights: Array, most: int) -> Merges:
    """At least one merge, and at most `most`."""
    xp = data.xp
    tables = merge_costs(data, centers, weights)
    cheapest = [(xp.argmin(table, axis=1), xp.min(table, axis=1)) for table in tables]
    partners, costs = map(xp.concat, zip(*cheapest, strict=True))
    # A pair is mostly listed from both its ends.
    ones = xp.argsort(costs, stable=True)[: min(2 * most, costs.shape[0])]
    ones = ones[disjoint(data, ones, xp.take(partners, ones))]
    ones = ones[: min(most, ones.shape[0])]
    others = xp.take(partners, ones)
    # In order of index, since rounding decides from which end a pair comes first.
    return Merges(xp.minimum(ones, others), xp.maximum(ones, others), xp.take(costs, ones))


def joint_means(data: Data, centers: Array, weights: Array, merges: Merges) -> tuple[Array, Array]:
    """The centre and the weight of each merged pair."""
    xp, (keepers, leavers, _) = data.xp, merges
    joint = xp.take(weights, keepers) + xp.take(weights, leavers)
    share = xp.astype(xp.take(weights, leavers) / (joint + tiny(data)), data.dtype)[:, None]
    kept, left = xp.take(centers, keepers, axis=0), xp.take(centers, leavers, axis=0)
    return (1 - share) * kept + share * left, joint


def merge_down(data: Data, centers: Array, weights: Array, k: int) -> Array:
    """The k centres that are left after the cheapest merges."""
    xp = data.xp
    while (count := centers.shape[0]) > k:
        merges, clusters = cheapest_merges(data, centers, weights, count - k), data.arange(count)
        means, joint = joint_means(data, centers, weights, merges)
        heirs = look_up(data, clusters, merges.leavers, merges.keepers, clusters)
        (staying,) = xp.nonzero(heirs == clusters)
        centers = look_up(data, staying, merges.keepers, means, xp.take(centers, staying, axis=0))
        weights = look_up(data, staying, merges.keepers, joint, xp.take(weights, staying))
    return centers


def merge_costs(data: Data, centers: Array, weights: Array) -> Iterator[Array]:
    """The (k, k) table, a few lines at a time. Its diagonal is infinite."""
    k = centers.shape[0]
    points, clusters, lightness = Points(data, centers), data.arange(k), 1 / (weights + tiny(data))
    for part in chunks(k, TABLE_ELEMENTS // k):
        table = points.distances_among(clusters[part]) / (lightness[part, None] + lightness)
        yield data.xp.where(clusters[part, None] == clusters, data.xp.inf, table)
