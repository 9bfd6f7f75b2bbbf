"""Random changes to the best centres, which may lead out of their minimum."""

from dataclasses import replace

import numpy as np

from ..._namespace import Array
from ..sampling import draw, spaced
from ..search import Search
from .merging import merge_down

# A breath adds up to this share of k. More would amount to a fresh start.
_DEEPEST_BREATH = 0.5
# Enough for the added centres to show whether they are of use.
_INHALING_ITERATIONS = 5


def breathe(search: Search, rng: np.random.Generator) -> Array:
    """Add centres where the error is high, iterate, and merge those that are least needed."""
    data, centers = search.data, search.best.centers
    k = centers.shape[0]
    depth = int(rng.integers(max(int(_DEEPEST_BREATH * k), 2))) + 1
    added = _costly_rows(search, min(depth, data.X.shape[0] - k), rng)
    rules = replace(search.rules, max_iter=min(search.rules.max_iter, _INHALING_ITERATIONS))
    search.engine.forget()
    update = search.explore(data.xp.concat((centers, added)), rules).last
    assert update is not None
    search.engine.forget()
    return merge_down(data, update.centers, update.tally.weights, k)


def swap_at_random(search: Search, rng: np.random.Generator) -> Array:
    """Move any one centre to a row."""
    data, centers = search.data, search.best.centers
    k = centers.shape[0]
    is_moved = data.arange(k)[:, None] == int(rng.integers(k))
    return data.xp.where(is_moved, _costly_rows(search, 1, rng), centers)


def _costly_rows(search: Search, count: int, rng: np.random.Generator) -> Array:
    data, best = search.data, search.best
    costs = search.engine.costs(best.centers, best.labels)
    return data.rows(draw(data, costs, spaced(data, rng, count)))
