"""Greedy k-means++, in stages.

Judging each candidate on all rows would take a pass over X for every seed. Instead a stage draws
one pool of rows by their cost, picks many seeds within it, and then makes a single pass. A small
far cluster has a large share of the cost, so it is in the pool.
"""

import math

import numpy as np

from .._data import Data
from .._engines.protocol import Engine
from .._namespace import Array
from .greedy import Pool, pick
from .points import tiny
from .sampling import draw, spaced

FAIR_SHARE = 1 / 64
"""Rows drawn by their cost stop being a fair sample once new seeds leave only this share of it."""

# A pool has enough rows in each future cluster to tell its middle from its edge.
_POOL_ROWS_PER_SEED = 16
_LEAST_POOL = 1024
# Beyond these, seeding for a huge k would outlast the iterations, or outgrow X.
_MOST_POOL = 1 << 13
_MOST_POOL_VALUES = 1 << 22
# A stage tries for twice the seeds that the last one yielded, and at least this many.
_LEAST_STAGE = 16
# Beyond this share of a pool, picks would too often have no choice.
_MOST_PICKED = 1 / 4
# Caps the ratio between the weights in a pool, so that they cannot overflow.
_LIGHTEST = 2.0**-30


def greedy_plus_plus(engine: Engine, k: int, rng: np.random.Generator) -> Array:
    data, xp = engine.data, engine.data.xp
    seeds = new_seeds = first_seed(data, rng)
    costs = None
    while (count := seeds.shape[0]) < k:
        costs = lower_costs(engine, costs, new_seeds)
        wanted = min(k - count, max(2 * new_seeds.shape[0], _LEAST_STAGE))
        size = _pool_size(data, count + wanted)
        if size >= data.X.shape[0]:
            pool, wanted = Pool(data.X, data.weights, costs, 0.0), k - count
        else:
            pool, wanted = _draw_pool(data, costs, size, rng), min(wanted, int(size * _MOST_PICKED))
        new_seeds = pick(data, pool, count, wanted, rng)
        if not new_seeds.shape[0]:  # every row is a copy of a seed, so the remaining seeds are too
            return xp.take(seeds, data.arange(k) % count, axis=0)
        seeds = xp.concat((seeds, new_seeds))
    return seeds


def first_seed(data: Data, rng: np.random.Generator) -> Array:
    share = 1 - rng.random()
    if data.weights is None:
        return data.rows(data.put([math.ceil(share * data.X.shape[0]) - 1]))
    return data.rows(draw(data, data.weights, data.put([share], data.wide)))


def lower_costs(engine: Engine, costs: Array | None, seeds: Array) -> Array:
    """Each row's squared distance to its nearest seed, after `seeds` are added."""
    data, xp = engine.data, engine.data.xp
    if seeds.shape[0] == 1:
        labels = xp.zeros(data.X.shape[0], dtype=xp.int32, device=data.device)
    else:
        labels = engine.nearest(seeds)
    new_costs = engine.costs(seeds, labels)
    return new_costs if costs is None else xp.minimum(costs, new_costs)


def _pool_size(data: Data, n_seeds: int) -> int:
    size = min(max(_POOL_ROWS_PER_SEED * n_seeds, _LEAST_POOL), _MOST_POOL)
    return min(size, max(_MOST_POOL_VALUES // data.X.shape[1], _LEAST_STAGE))


def _draw_pool(data: Data, costs: Array, size: int, rng: np.random.Generator) -> Pool:
    xp = data.xp
    drawn = draw(data, data.weigh(costs), spaced(data, rng, size))
    costs = xp.take(costs, drawn)
    # A row drawn by its cost stands for rows of weight in proportion to 1 / cost.
    least = xp.max(costs) * _LIGHTEST + tiny(data)
    return Pool(xp.take(data.X, drawn, axis=0), least / (costs + least), costs, FAIR_SHARE)
