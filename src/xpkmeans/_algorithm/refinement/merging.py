"""Merges of two clusters into one, at Ward's cost (1963): the rise in their sum of squares."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._ops.data import Data
from ..._ops.grouping import disjoint
from ..._ops.namespace import Array, chunks, to_host
from ..._ops.pairwise import TABLE_ELEMENTS, Points, tiny
from ..._ops.scatter import scatter_add

MOST_MERGED = 2048
"""The most clusters in the table of `merge_down`."""


class Merges(NamedTuple):
    """Pairs of clusters, cheapest first. No cluster is in two of them."""

    keepers: Array
    leavers: Array
    costs: Array


def cheapest_merges(data: Data, centers: Array, weights: Array, most: int) -> Merges:
    """At least one merge, and at most `most`."""
    xp = data.xp
    partners, costs = _cheapest(data, centers, weights)
    # A pair is mostly listed from both its ends.
    ones = xp.argsort(costs, stable=True)[: min(2 * most, costs.shape[0])]
    ones = ones[disjoint(data, ones, xp.take(partners, ones))]
    ones = ones[: min(most, ones.shape[0])]
    others = xp.take(partners, ones)
    # In order of index, since rounding decides from which end a pair comes first.
    return Merges(xp.minimum(ones, others), xp.maximum(ones, others), xp.take(costs, ones))


def joint_means(data: Data, centers: Array, weights: Array, merges: Merges) -> Array:
    """The centre of each merged pair."""
    xp, (keepers, leavers, _) = data.xp, merges
    joint = xp.take(weights, keepers) + xp.take(weights, leavers)
    share = xp.astype(xp.take(weights, leavers) / (joint + tiny(data)), data.dtype)[:, None]
    kept, left = xp.take(centers, keepers, axis=0), xp.take(centers, leavers, axis=0)
    return (1 - share) * kept + share * left


def merge_down(data: Data, centers: Array, weights: Array, k: int) -> Array:
    """The k centres that Ward's method leaves: the cheapest pair merges, again and again.

    The host does this on one table, of at most `MOST_MERGED` clusters. Of more, it takes those that
    have the cheapest partners. So there must be fewer merges than that.
    """
    xp, count = data.xp, centers.shape[0]
    masses, groups = to_host(weights) + tiny(data), np.arange(count)
    listed = groups.copy()
    if count > MOST_MERGED:
        listed = np.sort(np.argsort(to_host(_cheapest(data, centers, weights)[1]))[:MOST_MERGED])
    some = (xp.take(values, data.put(listed.tolist()), axis=0) for values in (centers, weights))
    costs = np.concat([to_host(table) for table in merge_costs(data, *some)])
    groups[listed] = listed[_ward_groups(np.maximum(costs, costs.T), masses[listed], count - k)]
    groups = np.unique_inverse(groups).inverse_indices
    shares = data.put((masses / np.bincount(groups, masses)[groups]).tolist(), data.wide)
    return scatter_add(data.put(groups.tolist()), shares[:, None] * centers, k)


def _ward_groups(costs: Array, masses: Array, n_merges: int) -> Array:
    """For each cluster, the lowest index in its group. It overwrites the table and the masses."""
    clusters, partners = np.arange(len(masses)), costs.argmin(axis=1)
    groups = clusters.copy()
    for _ in range(n_merges):
        one = costs[clusters, partners].argmin()
        keeper, leaver = sorted((one, partners[one]))
        # Lance and Williams's formula for Ward's cost.
        joint = masses[keeper] + masses[leaver] + masses
        row = sum((masses[old] + masses) / joint * costs[old] for old in (keeper, leaver))
        costs[keeper] = costs[:, keeper] = row - masses / joint * costs[keeper, leaver]
        costs[leaver] = costs[:, leaver] = costs[keeper, keeper] = np.inf
        # A merged cluster is never a cheaper partner than both its parts.
        is_stale = (partners == keeper) | (partners == leaver) | (clusters == keeper)
        partners[is_stale] = costs[is_stale].argmin(axis=1)
        partners[leaver] = leaver
        masses[keeper] += masses[leaver]
        groups[groups == leaver] = keeper
    return groups


def _cheapest(data: Data, centers: Array, weights: Array) -> tuple[Array, ...]:
    """Each cluster's cheapest partner, and the cost of merging with it."""
    xp, tables = data.xp, merge_costs(data, centers, weights)
    cheapest = [(xp.argmin(table, axis=1), xp.min(table, axis=1)) for table in tables]
    return tuple(map(xp.concat, zip(*cheapest, strict=True)))


def merge_costs(data: Data, centers: Array, weights: Array) -> Iterator[Array]:
    """The (k, k) table, a few lines at a time. Its diagonal is infinite."""
    k = centers.shape[0]
    points, clusters, lightness = Points(data, centers), data.arange(k), 1 / (weights + tiny(data))
    for part in chunks(k, TABLE_ELEMENTS // k):
        table = points.distances_among(clusters[part]) / (lightness[part, None] + lightness)
        yield data.xp.where(clusters[part, None] == clusters, data.xp.inf, table)
