"""Ward's method (1963): merge the two clusters whose sum of squares rises least, again and again.

The host does it on a table of those costs. Of many clusters, only those in one cell merge.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._engines.base import Engine
from ..._ops.data import Data
from ..._ops.grouping import group_by
from ..._ops.namespace import Array, chunks, to_host
from ..._ops.pairwise import Points, tiny
from ..cells import divide
from ..update import update_for

MOST_MERGED = 1400
"""The most clusters in one table."""
_CELL_SIZE = 400
# A fixed centre weighs this many times all the rows.
_IMMOVABLE = 1024


class Merges(NamedTuple):
    """Each joins the group of its leaver to that of its keeper, which has the lower index."""

    keepers: NDArray[np.intp]
    leavers: NDArray[np.intp]
    costs: NDArray[np.float64]


def merge_down(engine: Engine, centers: Array, weights: Array, k: int, n_fixed: int = 0) -> Array:
    """The k centres that are left, in the dtype of centres. Of many, at most half may go."""
    merges = cheapest_merges(engine, centers, weights, centers.shape[0] - k, n_fixed)
    return merged_means(engine, centers, weights, merges, n_fixed)[0]


def cheapest_merges(
    engine: Engine, centers: Array, weights: Array, count: int, n_fixed: int = 0
) -> Merges:
    """The first `count` merges, cheapest first. A fixed centre can only take others in."""
    data, xp, k = engine.data, engine.data.xp, centers.shape[0]
    if k <= MOST_MERGED:
        return cheapest_of([ward(data, centers, weights, count, n_fixed)], count)
    cells, trees = divide(engine, centers, _CELL_SIZE), []
    for _, members in group_by(data, cells.homes, cells.pivots.shape[0]):
        for part in chunks(members.shape[0], MOST_MERGED):
            some = xp.take(centers, members[part], axis=0), xp.take(weights, members[part])
            places = to_host(members[part])
            keepers, leavers, costs = ward(data, *some, count, int(np.sum(places < n_fixed)))
            trees.append(Merges(places[keepers], places[leavers], costs))
    return cheapest_of(trees, count)


def cheapest_of(trees: Iterable[Merges], count: int) -> Merges:
    keepers, leavers, costs = map(np.concat, zip(*trees, strict=True))
    order = np.argsort(costs, kind="stable")[:count]
    return Merges(keepers[order], leavers[order], costs[order])


def merged_means(
    engine: Engine, centers: Array, weights: Array, merges: Merges, n_fixed: int = 0
) -> tuple[Array, NDArray[np.intp]]:
    """The centres after the merges, and the first old index in each."""
    data, xp, groups = engine.data, engine.data.xp, np.arange(centers.shape[0])
    groups[merges.leavers] = merges.keepers
    while (groups != (higher := groups[groups])).any():
        groups = higher
    firsts, groups = np.unique_inverse(groups)
    # By exact sums, since the means become anchors and must have the same bits everywhere.
    points = engine.subset(centers, weights / xp.max(weights) / 2)
    anchors = points.data.rows(data.put(firsts))
    return update_for(points, data.put(groups, xp.int32), anchors, n_fixed).centers, firsts


def ward(data: Data, centers: Array, weights: Array, count: int, n_fixed: int) -> Merges:
    """Merges of a few clusters, among which are the first `count`.

    Two clusters that are each other's cheapest partners stay so whatever else merges (Murtagh,
    1983). So each round merges many such pairs.
    """
    masses, clusters = to_host(weights).astype(float) + tiny(data), np.arange(centers.shape[0])
    masses[:n_fixed] = _IMMOVABLE * masses.sum()
    table = to_host(Points(data, centers).distances_among(data.arange(len(masses))))
    table = np.maximum(table, table.T, dtype=float)
    table /= np.add.outer(1 / masses, 1 / masses)
    table[clusters, clusters] = table[:n_fixed, :n_fixed] = np.inf
    partners, costs = table.argmin(axis=1), np.full(len(masses), np.inf)
    keepers_of, count = clusters.copy(), min(count, len(masses) - 1)
    while count:
        least = table[clusters, partners]
        first = least.argmin()
        partners[partners[first]] = first  # ties may have left no mutual pair
        is_due = (partners[partners] == clusters) & (clusters < partners) & (least < np.inf)
        # No merge that costs more than `count` others, made or due, can be among the first.
        limit = np.partition(np.where(is_due, least, costs), count - 1)[count - 1]
        if least[first] == np.inf or np.count_nonzero(costs <= least[first]) >= count:
            break
        is_due &= least <= limit
        keepers, leavers = clusters[is_due], partners[is_due]
        keepers_of[leavers], costs[leavers] = keepers, least[keepers]
        _update_table(table, masses, keepers, leavers)
        is_due[leavers] = True
        partners[leavers], is_due = leavers, is_due[partners] & (costs == np.inf)
        partners[is_due] = table[is_due].argmin(axis=1)
    (leavers,) = np.nonzero(costs < np.inf)
    return Merges(keepers_of[leavers], leavers, costs[leavers])


def _update_table(table: Array, masses: Array, keepers: Array, leavers: Array) -> None:
    """Lance and Williams's formula: for the pairs against all clusters, then against each other."""
    kept, left, cost = masses[keepers, None], masses[leavers, None], table[keepers, leavers, None]

    def joint(to_keeper: Array, to_leaver: Array, others: Array) -> Array:
        total = kept + left + others
        parts = (kept + others) / total * to_keeper, (left + others) / total * to_leaver
        return parts[0] + parts[1] - others / total * cost

    lines = joint(table[keepers], table[leavers], masses)
    among = joint(lines[:, keepers].T, lines[:, leavers].T, (kept + left).T)
    lines[:, keepers], lines[:, leavers] = np.maximum(among, among.T), np.inf
    masses[keepers] += masses[leavers]
    table[keepers], table[:, keepers], table[:, leavers] = lines, lines.T, np.inf
    table[leavers] = np.inf
