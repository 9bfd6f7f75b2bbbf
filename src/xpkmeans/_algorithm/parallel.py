"""k-means||: a few passes oversample candidates, and greedy k-means++ thins them out."""

import math
from dataclasses import replace

import numpy as np

from .._engines.protocol import Engine
from .._engines.scatter_add import scatter_add
from .._namespace import Array
from .plus_plus import first_seed, greedy_plus_plus, lower_costs
from .pools import FAIR_SHARE
from .sampling import draw, spaced

# Five rounds of about k draws, as Bahmani et al. advise. A small k gets more, at little cost.
_ROUNDS = 5
_LEAST_DRAWS = 32


def parallel_plus_plus(engine: Engine, k: int, rng: np.random.Generator) -> Array:
    data, xp = engine.data, engine.data.xp
    rounds, costs, total = [first_seed(data, rng)], None, math.inf
    while True:
        costs = lower_costs(engine, costs, rounds[-1])
        before, total = total, float(xp.sum(data.weigh(costs)))
        # A round that took nearly all the cost has drawn only extreme rows, and there may be more.
        if len(rounds) > _ROUNDS and total >= FAIR_SHARE * before:
            break
        drawn = draw(data, data.weigh(costs), spaced(data, rng, max(k, _LEAST_DRAWS)))
        rounds.append(data.rows(drawn))
    candidates = xp.concat(rounds)

    # A candidate weighs as much as the rows nearest to it, so a later copy weighs nothing.
    row_weights = data.weigh(xp.ones_like(costs))[:, None]
    weights = scatter_add(engine.nearest(candidates), row_weights, candidates.shape[0])[:, 0]
    summary = replace(data, X=candidates, weights=weights / xp.max(weights))
    return greedy_plus_plus(type(engine)(summary), k, rng)
