"""The deep search: perturb the best solution, iterate from there, and keep it if it is better.

The perturbations are the breaths of breathing k-means (Fritzke, 2020), and the random swaps of
Fränti and Kivijärvi (2000).
"""

import math

import numpy as np

from ..._engines.base import Update
from ..._ops.namespace import Array
from ..._ops.per_row import draw, spaced
from ..update import update_for
from .breathing import settle_and_merge
from .hartigan import move_rows
from .search import Search

# The search ends after this many trials in a row without a clear gain.
_LEAST_PATIENCE = 50
# Few rows make trials cheap, so they get as many trials as add up to this many rows. But few
# centres have few places to go.
_TRIAL_ROWS, _TRIALS_PER_CENTER = 600_000, 30
_MOST_PATIENCE = 300
# A smaller share of the inertia is kept, but is no reason to search longer.
_CLEAR_GAIN = 1e-4
# A breath gains more than a swap, but tends to come back to where it began. So swaps take every
# other turn once this many trials have failed.
_BREATHS_FIRST = 3
# A trial need only show where it is heading. One that wins then runs until no label changes.
_TRIAL_TOL = 1e-4
# Hartigan's moves seldom save more than this many average rows' costs in each cluster.
_HARTIGAN_REACH = 0.5


def search_deeply(search: Search, rng: np.random.Generator) -> None:
    n, k = search.data.X.shape[0], search.best.centers.shape[0]
    patience = min(
        max(min(_TRIAL_ROWS // n, _TRIALS_PER_CENTER * k), _LEAST_PATIENCE), _MOST_PATIENCE
    )
    failures = 0
    while failures < patience and not search.is_over:
        perturb = swap_at_random if failures >= _BREATHS_FIRST and failures % 2 else breathe
        before = search.best.inertia
        _try_centers(search, perturb(search, rng))
        failures = 0 if _has_gained(search, before) else failures + 1

    before = math.inf
    while _has_gained(search, before) and not search.is_over:
        before = search.best.inertia
        _polish(
            search,
            update_for(
                search.engine, search.best.labels, search.best.centers, search.rules.n_fixed
            ),
        )


def _has_gained(search: Search, before: float) -> bool:
    return search.best.inertia < before * (1 - _CLEAR_GAIN)


def _try_centers(search: Search, centers: Array) -> None:
    inertia = search.best.inertia
    in_reach = inertia * (1 + _HARTIGAN_REACH * centers.shape[0] / search.data.X.shape[0])
    update = search.explore(centers, search.rules._replace(tol=_TRIAL_TOL), in_reach)[1]
    is_back = math.isclose(update.distortion, inertia)
    if update.distortion < in_reach and not is_back:
        _polish(search, update)


def _polish(search: Search, update: Update) -> None:
    update = move_rows(search.engine, update)
    if update.distortion < search.best.inertia:
        search.attempt(update.centers, search.rules._replace(tol=0.0))


# A breath adds up to this share of k. More would amount to a fresh start.
_DEEPEST_BREATH = 0.5
_MOST_ADDED = 512
# Enough for the added centres to show whether they are of use.
_INHALING_ITERATIONS = 5


def breathe(search: Search, rng: np.random.Generator) -> Array:
    """Add centres where the error is high, iterate, and merge those that are least needed."""
    data, centers = search.data, search.best.centers
    k = centers.shape[0]
    depth = int(rng.integers(max(int(_DEEPEST_BREATH * k), 2))) + 1
    added = _costly_rows(search, min(depth, data.X.shape[0] - k, _MOST_ADDED), rng)
    return settle_and_merge(
        search.engine,
        data.xp.concat((centers, added)),
        k,
        search.rules.n_fixed,
        _INHALING_ITERATIONS,
    )


def swap_at_random(search: Search, rng: np.random.Generator) -> Array:
    """Move any one centre to a row."""
    data, centers = search.data, search.best.centers
    k = centers.shape[0]
    is_moved = data.arange(k)[:, None] == int(rng.integers(search.rules.n_fixed, k))
    return data.xp.where(is_moved, _costly_rows(search, 1, rng), centers)


def _costly_rows(search: Search, count: int, rng: np.random.Generator) -> Array:
    data, best = search.data, search.best
    costs = search.engine.costs(best.centers, best.labels)
    return data.rows(draw(data, costs, spaced(data, rng, count)))
