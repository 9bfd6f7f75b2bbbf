"""The cheap refinement: two clusters merge, and the spare centre goes where a split pays."""

from collections.abc import Iterator

from ..._ops.data import Data
from ..._ops.grouping import look_up
from ..._ops.namespace import Array, running_totals, to_host
from .merging import cheapest_merges, joint_means
from .search import Search, Solution
from .splitting import estimate_splits

# Once the neighbours have moved in, a merge may cost as little as this share of Ward's cost.
_SETTLED_SHARE = 0.35
# A swap must promise this share of an average cluster's error. Less is no clear local minimum.
_CLEAR_GAIN = 0.05
# A trial costs iterations on all rows. It must promise this share of the inertia, or else an
# average cluster's error for each swap, as finding a missed true cluster does at any k.
_WORTHWHILE_GAIN = 0.003
# That share grows with every round, since some data offer small gains without end.
_GROWING_DEMAND = 2
# Swaps in one trial: few enough that they seldom disturb each other.
_SWAPPED_SHARE = 1 / 8
_MOST_SWAPS = 128
# The highest errors need not give the best splits, so this many are looked at for each swap.
_SPLITS_PER_SWAP = 3


def swap_centers(search: Search) -> None:
    is_gaining, demand = True, _WORTHWHILE_GAIN
    while is_gaining and not search.is_over:
        proposals = _proposals(search.data, search.best, demand)
        is_gaining = any(search.attempt(centers, search.rules) for centers in proposals)
        demand *= _GROWING_DEMAND


def _proposals(data: Data, solution: Solution, demand: float) -> Iterator[Array]:
    """Centres with all the promising swaps made, and then with the best one alone."""
    xp, centers, errors = data.xp, solution.centers, solution.errors
    k = centers.shape[0]
    most = min(max(int(k * _SWAPPED_SHARE), 1), _MOST_SWAPS)
    merges = cheapest_merges(data, centers, solution.weights, most)
    costs = _SETTLED_SHARE * merges.costs
    if not bool(xp.max(errors) > costs[0]):  # not even a split that saved everything would pay
        return

    crowded = xp.argsort(-errors, stable=True)[: min(most * _SPLITS_PER_SWAP, k)]
    splits = estimate_splits(data, solution.labels, k, crowded)
    is_merged = xp.any(crowded[:, None] == xp.concat((merges.keepers, merges.leavers)), axis=1)
    gains = xp.where(is_merged, 0.0, splits.shares * xp.take(errors, crowded))
    by_gain = xp.argsort(-gains, stable=True)[: costs.shape[0]]
    sizes = _trial_sizes(data, solution, xp.take(gains, by_gain) - costs, demand)
    if not sizes:
        return

    # Each swap moves three centres.
    means = joint_means(data, centers, solution.weights, merges)
    nears, fars = (xp.take(half, by_gain, axis=0) for half in (splits.nears, splits.fars))
    moved = xp.concat((merges.keepers, merges.leavers, xp.take(crowded, by_gain)))
    places = xp.concat((xp.astype(means, data.wide), fars, nears))
    ranks = data.arange(moved.shape[0]) % costs.shape[0]
    for size in sizes:
        yield look_up(data, data.arange(k), xp.where(ranks < size, moved, -1), places, centers)


def _trial_sizes(data: Data, solution: Solution, promises: Array, demand: float) -> list[int]:
    """Numbers of swaps that are worth a trial, given each swap's net gain in descending order."""
    xp, average = data.xp, solution.inertia / solution.centers.shape[0]
    sizes, totals = (
        xp.astype(data.arange(promises.shape[0]) + 1, data.wide),
        running_totals(promises),
    )
    is_worthwhile = (totals > demand * solution.inertia) | (totals > sizes * average)
    sizes = xp.where(is_worthwhile & (promises > _CLEAR_GAIN * average), sizes, 0.0)
    largest, single = to_host(xp.stack((xp.max(sizes), sizes[0]))).tolist()
    return sorted({int(largest), int(single)} - {0}, reverse=True)
