"""k-means||: a few passes oversample candidates, and greedy k-means++ thins them out."""

import math

import numpy as np

from .._engines.protocol import Engine
from .._namespace import Array
from .per_row import total, totals_by_label
from .plus_plus import first_seed, greedy_plus_plus, lower_costs
from .pools import FAIR_SHARE
from .sampling import draw, spaced

# Five rounds of about k draws, as Bahmani et al. advise. A small k gets more, at little cost.
_ROUNDS = 5
_LEAST_DRAWS = 32


def parallel_plus_plus(engine: Engine, k: int, rng: np.random.Generator) -> Array:
    data, xp = engine.data, engine.data.xp
    rounds, costs, left = [first_seed(data, rng)], None, math.inf
    while True:
        costs = lower_costs(engine, costs, rounds[-1])
        before, left = left, float(total(data, costs))
        # A round that took nearly all the cost has drawn only extreme rows, and there may be more.
        if len(rounds) > _ROUNDS and left >= FAIR_SHARE * before:
            break
        drawn = draw(data, costs, spaced(data, rng, max(k, _LEAST_DRAWS)))
        rounds.append(data.rows(drawn))
    candidates = xp.concat(rounds)

    # A candidate weighs as much as the rows nearest to it, so a later copy weighs nothing.
    weights = totals_by_label(data, engine.nearest(candidates), None, candidates.shape[0])
    return greedy_plus_plus(engine.beside(candidates, weights / xp.max(weights)), k, rng)
