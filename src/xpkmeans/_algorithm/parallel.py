"""k-means||: a few passes oversample candidates, and greedy k-means++ thins them out."""

import numpy as np

from .._engines.protocol import Engine
from .._engines.scatter_add import count_labels, scatter_add
from .._namespace import Array
from .plus_plus import first_seed, lower_costs, pad, pick
from .sampling import draw, spaced

_ROUNDS = 5
_LEAST_DRAWS = 32


def parallel_plus_plus(engine: Engine, k: int, rng: np.random.Generator) -> Array:
    data, xp = engine.data, engine.data.xp
    rounds, costs = [first_seed(data, rng)], None
    for _ in range(_ROUNDS):
        costs = lower_costs(engine, costs, rounds[-1])
        drawn = draw(data, data.weigh(costs), spaced(data, rng, max(k, _LEAST_DRAWS)))
        rounds.append(data.rows(drawn))
    candidates = xp.concat(rounds)

    # A candidate weighs as much as the rows nearest to it, so a later copy weighs nothing.
    labels, count = engine.nearest(candidates), candidates.shape[0]
    if data.weights is None:
        weights = xp.astype(count_labels(labels, count), data.wide)
    else:
        weights = scatter_add(labels, data.weights[:, None], count)[:, 0]
    weights = weights / xp.max(weights)

    seeds = rounds[0]
    while (n_seeds := seeds.shape[0]) < k:
        nearest = type(engine)(data.subset(candidates))
        costs = lower_costs(nearest, None, seeds)
        picks = pick(data, candidates, costs, weights, n_seeds, k - n_seeds, k, 0.0, rng)
        if not picks.shape[0]:
            return pad(data, seeds, k)
        seeds = xp.concat((seeds, xp.take(candidates, picks, axis=0)))
    return seeds
