"""Greedy k-means++ (Arthur and Vassilvitskii, 2007), in stages.

Judging each candidate on all rows would take a pass over X for every seed. Instead a stage draws
one pool of rows by their cost, picks many seeds within it, and then makes a single pass. A small
far cluster has a large share of the cost, so it is in the pool.
"""

import math

import numpy as np

from ..._engines.base import Engine
from ..._ops.data import Data, PerRow
from ..._ops.namespace import Array
from ..._ops.per_row import draw, first_cluster, total, totals_by_label
from .greedy import draw_pool, pick

# A stage tries for twice the seeds that the last one yielded, and at least this many.
_LEAST_STAGE = 16
# Beyond this share of a pool, picks would too often have no choice.
_MOST_PICKED = 1 / 4
# Candidates for each seed: more than the usual 2 + ln k, to make up for judging on a sample.
_MOST_TRIALS = 12
# But a pool with few rows for each seed cannot tell so many candidates apart.
_TRIALS_PER_ROW = 3
# Where a large stage leaves this share of the cost, the rows are diffuse: a seed saves little, and
# that on a few rows which a pool mostly lacks. The pool then only shortlists, and all rows judge.
_DIFFUSE_SHARE = 0.9
_SHORTLIST_TRIALS = 4
# A stage of fewer seeds, or of a smaller share of all so far, leaves much of any data's cost.
_LARGE_STAGE = 64
_LARGE_STAGE_SHARE = 1 / 3


def greedy_plus_plus(
    engine: Engine, k: int, rng: np.random.Generator, seeds: Array | None = None
) -> Array:
    """k seeds, which begin with any that are given."""
    data, xp = engine.data, engine.data.xp
    seeds = new_seeds = first_seed(data, rng) if seeds is None else seeds
    costs = None
    while (count := seeds.shape[0]) < k:
        before, costs = costs, lower_costs(engine, costs, new_seeds)
        n_new = new_seeds.shape[0]
        wanted = min(k - count, max(2 * n_new, _LEAST_STAGE))
        pool = draw_pool(data, costs, count + wanted, rng)
        size = pool.rows.shape[0]
        n_trials = min(math.ceil(_TRIALS_PER_ROW * size / (count + wanted)), _MOST_TRIALS)
        wanted = min(wanted, int(size * _MOST_PICKED)) if pool.is_sample else k - count
        was_large = before is not None and n_new >= max(_LARGE_STAGE, _LARGE_STAGE_SHARE * count)
        if pool.is_sample and was_large and _is_diffuse(data, before, costs):
            shortlist = pick(data, pool, count, 2 * wanted, _SHORTLIST_TRIALS, rng)
            new_seeds = _most_saving(engine, costs, shortlist, wanted)
        else:
            new_seeds = pick(data, pool, count, wanted, n_trials, rng)
        if not new_seeds.shape[0]:  # every row is a copy of a seed, so the remaining seeds are too
            return xp.take(seeds, data.arange(k) % count, axis=0)
        seeds = xp.concat((seeds, new_seeds))
    return seeds


def first_seed(data: Data, rng: np.random.Generator) -> Array:
    share = 1 - rng.random()
    if data.weights is None:
        return data.rows(data.put([math.ceil(share * data.X.shape[0]) - 1]))
    return data.rows(draw(data, None, data.put([share], data.wide)))


def lower_costs(engine: Engine, costs: PerRow | None, seeds: Array) -> PerRow:
    """Each row's squared distance to its nearest seed, after `seeds` are added."""
    data = engine.data
    if seeds.shape[0] == 1:
        new_costs = engine.costs(seeds, first_cluster(data))
    else:
        new_costs = engine.assign(seeds)[1]
    return new_costs if costs is None else data.map(_lower, costs, new_costs)


def _lower(part: Data, costs: Array, new_costs: Array) -> Array:
    return part.xp.minimum(costs, new_costs)


def _is_diffuse(data: Data, before: PerRow, after: PerRow) -> bool:
    return bool(total(data, after) > _DIFFUSE_SHARE * total(data, before))


def _most_saving(engine: Engine, costs: PerRow, shortlist: Array, wanted: int) -> Array:
    """The `wanted` rows of the shortlist that save most on all of X, in their order."""
    data, xp, count = engine.data, engine.data.xp, shortlist.shape[0]
    if count <= wanted:
        return shortlist
    labels, new_costs = engine.assign(shortlist)
    totals = totals_by_label(data, labels, data.map(_savings, costs, new_costs), count)
    return xp.take(shortlist, xp.sort(xp.argsort(-totals, stable=True)[:wanted]), axis=0)


def _savings(part: Data, costs: Array, new_costs: Array) -> Array:
    return costs - _lower(part, costs, new_costs)
