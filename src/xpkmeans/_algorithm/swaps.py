"""The cheap refinement: centres move from where they are least missed to where a split pays."""

from collections.abc import Iterator

from .._data import Data
from .._namespace import Array, to_host
from . import survey
from .grouping import look_up
from .search import Search, Solution

# Once its neighbours have moved in, removing a centre costs about half of what it does at first.
_SETTLED_SHARE = 0.5
# A split must save this share of an average cluster's error. Less is no clear local minimum.
_CLEAR_GAIN = 0.1
# Removal costs at least about this share of handing all the rows to the nearest other centre.
_LEAST_REMOVAL_SHARE = 0.2
_MOST_SWAPS = 32


def swap_centers(search: Search) -> None:
    while not search.is_over and any(
        search.attempt(centers, search.rules) for centers in _proposals(search.data, search.best)
    ):
        pass


def _proposals(data: Data, solution: Solution) -> Iterator[Array]:
    """Centres with all the promising swaps made, and then with the best one alone."""
    xp, centers, errors = data.xp, solution.centers, solution.errors
    k = centers.shape[0]
    nearest, gaps = survey.neighbours(data, centers)
    handovers = solution.weights * gaps
    if float(xp.max(errors) - _SETTLED_SHARE * _LEAST_REMOVAL_SHARE * xp.min(handovers)) <= 0:
        return

    n_swaps = min(max(k // 8, 1), _MOST_SWAPS)
    n_surveyed = min(2 * n_swaps + 6, k)
    spare = xp.argsort(handovers, stable=True)[:n_surveyed]
    crowded = xp.argsort(-errors, stable=True)[:n_surveyed]
    samples = survey.sample_clusters(data, solution.labels, k, xp.concat((spare, crowded)))
    splits = survey.splits(data, samples[n_surveyed:, :])
    gains = splits.shares * xp.take(errors, crowded)
    by_gain = xp.argsort(-gains, stable=True)[:n_swaps]
    crowded, gains = xp.take(crowded, by_gain), xp.take(gains, by_gain)
    is_clear = gains > _CLEAR_GAIN * solution.inertia / k
    if not bool(is_clear[0]):
        return

    costs = survey.removal_costs(data, centers, spare, samples[:n_surveyed, :])
    costs = costs * xp.take(solution.weights, spare)
    costs = xp.where(xp.any(spare[:, None] == crowded, axis=1), xp.inf, costs)
    by_cost = xp.argsort(costs, stable=True)
    spare, costs = xp.take(spare, by_cost), xp.take(costs, by_cost)
    # Of two centres that stand in for each other, only the cheaper can go.
    turns = data.arange(n_surveyed)
    is_needed = (xp.take(nearest, spare)[:, None] == spare) & (turns[:, None] > turns)
    costs = xp.where(xp.any(is_needed, axis=1), xp.inf, costs)
    by_cost = xp.argsort(costs, stable=True)[:n_swaps]
    spare, costs = xp.take(spare, by_cost), xp.take(costs, by_cost)

    count = int(to_host(xp.count_nonzero(is_clear & (gains > _SETTLED_SHARE * costs))))
    near, far = (xp.take(half, by_gain, axis=0) for half in splits.halves)
    for size in sorted({count, min(count, 1)} - {0}, reverse=True):
        moved = xp.concat((crowded[:size], spare[:size]))
        yield look_up(
            data, data.arange(k), moved, xp.concat((near[:size, :], far[:size, :])), centers
        )
