"""Greedy k-means++: of a few rows drawn by their cost, the one that saves most is the next seed.

Judging each candidate on all rows would take a pass over X for every seed. Instead a stage draws
one pool of rows by their cost, picks many seeds within it, and then makes a single pass. A small
far cluster has a large share of the cost, so it is in the pool.
"""

import math

import numpy as np

from .._data import Data
from .._engines.protocol import Engine
from .._namespace import Array
from .points import Points
from .sampling import draw, spaced, uniform

_POOL_ROWS_PER_SEED = 16
_LEAST_POOL = 2048
_LEAST_STAGE = 16
# A pool stops being a fair sample once the new seeds have taken most of its cost.
_FAIR_SHARE = 1 / 8
# Seeds are picked in batches of up to this share of those before them, so that few collide.
_BATCH_SHARE = 1 / 8
_TABLE_ELEMENTS = 1 << 22
# Among candidates that save the same, the first wins, however a device rounds.
_TIE = 2.0**-36


def greedy_plus_plus(engine: Engine, k: int, rng: np.random.Generator) -> Array:
    data, xp = engine.data, engine.data.xp
    n = data.X.shape[0]
    seeds = new_seeds = first_seed(data, rng)
    costs = None
    while (count := seeds.shape[0]) < k:
        costs = lower_costs(engine, costs, new_seeds)
        wanted = min(k - count, max(count, _LEAST_STAGE))
        pool_size = max(_LEAST_POOL, _POOL_ROWS_PER_SEED * (count + wanted))
        if n <= pool_size:
            picks = pick(data, data.X, costs, data.weights, count, k - count, k, 0.0, rng)
        else:
            pool = draw(data, data.weigh(costs), spaced(data, rng, pool_size))
            rows, pool_costs = xp.take(data.X, pool, axis=0), xp.take(costs, pool)
            # A row drawn by its cost stands for rows of weight in proportion to 1 / cost.
            mean = xp.mean(pool_costs) + float(xp.finfo(data.wide).smallest_normal) * 2.0**40
            weights = mean / (pool_costs + mean * 2.0**-30)
            picks = pick(data, rows, pool_costs, weights, count, wanted, k, _FAIR_SHARE, rng)
            picks = xp.take(pool, picks)
        if not picks.shape[0]:
            return pad(data, seeds, k)
        new_seeds = data.rows(picks)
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


def pad(data: Data, seeds: Array, k: int) -> Array:
    """Where every row is a copy of a seed, the remaining seeds are too."""
    return data.xp.take(seeds, data.arange(k) % seeds.shape[0], axis=0)


def pick(
    data: Data,
    rows: Array,
    costs: Array,
    weights: Array | None,
    count: int,
    wanted: int,
    k: int,
    fair_share: float,
    rng: np.random.Generator,
) -> Array:
    """Indexes of up to `wanted` new seeds among `rows`, whose `costs` are from `count` seeds.

    It reads from the device once, to drop the picks that collided or came after the total cost
    had fallen below `fair_share` of itself.
    """
    xp, points = data.xp, Points(data, rows)
    n_trials = 2 + int(math.log(k))
    batches = _plan_batches(count, wanted, _TABLE_ELEMENTS // (n_trials * rows.shape[0]))
    shares = uniform(data, rng, sum(batches), n_trials + 1)
    handicaps = data.put(1 + _TIE * np.arange(n_trials), data.wide)
    weights = xp.ones_like(costs) if weights is None else weights
    floor = fair_share * xp.sum(costs * weights)
    picks, is_kept, start = [], [], 0
    for size in batches:
        batch, start = shares[start : start + size, :], start + size
        masses = costs * weights
        candidates = draw(data, masses, xp.reshape(batch[:, 1:], (-1,)))
        table = xp.minimum(points.distances_among(candidates), costs)
        totals = xp.reshape(table @ weights, (size, n_trials))
        best = xp.argmin(totals * handicaps, axis=1)
        if size > 1:
            best = best + data.arange(size) * n_trials
        chosen, table = xp.take(candidates, best), xp.take(table, best, axis=0)
        is_new = xp.sum(masses, keepdims=True) > floor
        if size > 1:
            is_new = is_new & _survives(data, chosen, table, costs, batch[:, 0])
            table = xp.min(xp.where(is_new[:, None], table, costs), axis=0, keepdims=True)
        costs = xp.where(table[0, :] > 0, table[0, :], 0.0)
        picks.append(chosen)
        is_kept.append(is_new)
    kept = xp.concat(picks)[xp.concat(is_kept)]
    return kept[: min(wanted, kept.shape[0])]


def _plan_batches(count: int, wanted: int, largest: int) -> list[int]:
    """Batch sizes for `wanted` more seeds, with spares for those that may collide."""
    sizes, end = [], count + wanted
    while count < end:
        sizes.append(max(1, min(int(count * _BATCH_SHARE), largest)))
        count += sizes[-1] - sizes[-1] // 8
    return sizes


def _survives(data: Data, chosen: Array, table: Array, costs: Array, shares: Array) -> Array:
    """A pick stays with the share of its cost that the batch's earlier picks leave it."""
    xp, turns = data.xp, data.arange(chosen.shape[0])
    before = xp.take(costs, chosen)
    after = xp.min(xp.where(turns[:, None] < turns, xp.take(table, chosen, axis=1), before), axis=0)
    return (after >= shares * before) & (after > 0)
