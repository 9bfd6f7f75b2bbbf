"""Breathing k-means (Fritzke, 2020): add centres, iterate, and merge back to k.

The default call adds those that promise to save more than the cheapest merges cost: the halves of
split clusters, and the means of groups of rows that fit badly.
"""

from typing import NamedTuple

import numpy as np

from ..._engines.base import Engine
from ..._ops.data import Data
from ..._ops.grouping import with_entries
from ..._ops.namespace import Array, to_host
from ..._ops.pairwise import tiny
from ..lloyd import Rules, Run, lloyd
from .merging import cheapest_merges, merge_down
from .misfits import group_misfits, pool_shape
from .search import Search, Solution
from .splitting import estimate_splits

# A breath costs several passes, so it must promise a share of the inertia. Once the neighbours have
# moved in, a merge may cost far less than Ward's cost. But the more a promise relies on that, the
# larger it must be. These are (a merge's share of Ward's cost, the least promise).
_HOPED, _LIKELY, _SURE = (0.35, 3e-3), (0.7, 1e-5), (1.5, 1e-5)
# Few clusters have few neighbours, so a merge's share is higher by this / k.
_FEW_NEIGHBOURS = 0.5
# The least promises grow with every breath, since some data offer small gains without end.
_GROWING_DEMAND = 2
# A centre among misfits saves about this many rows' costs anywhere, by fitting their noise.
_CHANCE_ROWS = 2
# A breath adds up to a quarter of k. Of a huge k it adds less, so that proposing costs little.
_DEPTH = 1 / 4
_MANY_ADDED, _HUGE_DEPTH = 128, 1 / 32
# More splits and seeds are looked at than centres are added.
_PROPOSALS_PER_ADDED = 2
_SETTLING_ITERATIONS = 2


class _Proposal(NamedTuple):
    centers: Array
    """The best so far, and some more."""
    anchors: Array
    """Points near those whose bits, unlike those of a split's halves, are the same everywhere."""


def most_added(k: int) -> int:
    return min(int(k * _DEPTH) + 1, max(int(k * _HUGE_DEPTH), _MANY_ADDED))


def misfit_shape(n: int, d: int, k: int) -> tuple[int, int]:
    """The rows and the seeds of the search among misfits."""
    return pool_shape(n, d, _PROPOSALS_PER_ADDED * most_added(k))


def mend(search: Search, rng: np.random.Generator) -> None:
    """Breathe for as long as that promises a gain, and brings one."""
    k, demand = search.best.centers.shape[0], 1
    while not search.is_over and (proposal := _propose(search, demand, rng)):
        centers = settle_and_merge(
            search.engine, proposal.centers, k, search.rules.n_fixed, anchors=proposal.anchors
        )
        if not search.attempt(centers, search.rules):
            return
        demand *= _GROWING_DEMAND


def settle_and_merge(
    engine: Engine,
    centers: Array,
    k: int,
    n_fixed: int = 0,
    n_iterations: int = _SETTLING_ITERATIONS,
    anchors: Array | None = None,
) -> Array:
    """k centres, from more than k that first show in a few iterations which are of use."""
    data, rules = engine.data, Rules(n_iterations, 0.0, "farthest", n_fixed=n_fixed)
    engine.reset(anchors)
    settled = lloyd(engine, data.metric.project(data, centers, centers[:1, :]), {0: Run()}, rules)
    centers, weights = settled.centers, settled.stats.weights
    del settled
    engine.reset()
    return merge_down(engine, centers, weights, k, n_fixed)


def _propose(search: Search, demand: int, rng: np.random.Generator) -> _Proposal | None:
    """None if no more centres would pay."""
    engine, data, xp, best = search.engine, search.data, search.data.xp, search.best
    (k, n), count = (best.centers.shape[0], data.X.shape[0]), most_added(best.centers.shape[0])
    n_fixed, most = search.rules.n_fixed, min(count, max(n - k, 0))
    costs = cheapest_merges(engine, best.centers, best.weights, most, n_fixed).costs
    if not len(costs) or best.inertia <= _HOPED[0] * costs[0]:
        return None

    count *= _PROPOSALS_PER_ADDED
    crowded = _worst_clusters(data, best, count)
    splits = estimate_splits(data, best.labels, k, crowded)
    gains, places = splits.shares * xp.take(best.errors, crowded), splits.fars
    anchors = xp.take(best.centers, crowded, axis=0)
    if groups := group_misfits(engine, best, count, _LIKELY[0] * costs[0], rng):
        gains = xp.concat((gains, groups.gains - _CHANCE_ROWS * best.inertia / n))
        places = xp.concat((places, xp.astype(groups.means, data.wide)))
        anchors = xp.concat((anchors, groups.means))
    chosen = _worth_adding(search, to_host(gains), costs, demand)
    if not chosen:
        return None

    # A cluster that is split gives its centre to the nearer half, if that centre may move.
    is_split = data.put(np.isin(np.arange(crowded.shape[0]), chosen)) & (crowded >= n_fixed)
    centers = xp.astype(best.centers, data.wide)
    centers = with_entries(centers, xp.where(is_split, crowded, -1), splits.nears)
    places, anchors = (xp.take(each, data.put(chosen), axis=0) for each in (places, anchors))
    return _Proposal(xp.concat((centers, places)), xp.concat((best.centers, anchors)))


def _worst_clusters(data: Data, best: Solution, count: int) -> Array:
    """Half by the highest cost of a row, as when two small clusters share a centre; half in all."""
    xp, k = data.xp, best.errors.shape[0]
    orders = (
        xp.argsort(-key, stable=True)[: min(count // 2 + 1, k)]
        for key in (best.errors, best.errors / (best.weights + tiny(data)))
    )
    return xp.sort(xp.unique_values(xp.concat(tuple(orders))))


def _worth_adding(search: Search, gains: Array, costs: Array, demand: int) -> list[int]:
    """The proposals to try. The best is set against the cheapest merge, and so on down."""
    order = np.argsort(-gains, kind="stable")[: len(costs)]
    gains, costs = gains[order], costs[: len(order)]
    k, floors = (
        search.best.centers.shape[0],
        (search.rules.tol, search.rules.tol, search.least_gain),
    )
    for (share, least), floor in zip((_HOPED, _LIKELY, _SURE), floors, strict=True):
        promise = np.maximum(gains - (share + _FEW_NEIGHBOURS / k) * costs, 0).sum()
        if promise > max(demand * least, 2 * floor) * search.best.inertia:
            return list(map(int, order[gains > _HOPED[0] * costs]))
    return []
