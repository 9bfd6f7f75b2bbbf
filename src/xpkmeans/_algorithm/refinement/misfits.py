"""Clusters that hide among the rows that fit worst.

The rows of a small cluster without a centre scatter over several others, so no split finds them.
But they lie farther from their centres than the other rows there do, and near each other.
"""

from typing import NamedTuple

import numpy as np

from ..._engines.base import Engine
from ..._ops.data import Data
from ..._ops.namespace import Array
from ..._ops.pairwise import tiny
from ..._ops.per_row import largest, total, totals_by_label
from ..update import update_for
from .merging import merge_down
from .search import Solution

# The misfits are this share of the rows, or so many for each seed.
_MISFIT_SHARE = 1 / 8
_ROWS_PER_SEED = 32
# One cluster takes several seeds, so they are merged to show all that it would save.
_SEEDS_PER_GROUP = 3
# A small k gets more, unless they would hold more than these values.
_LEAST_SEEDS, _FEW_VALUES = 12, 1 << 16
# Below this n * k * (d + 8), splits all but always find the same, and the search would take as long
# as the rest of the fit.
_LEAST_WORK = 1 << 22


class Groups(NamedTuple):
    means: Array
    gains: Array
    """What a centre at each mean would save."""


def pool_shape(n: int, d: int, n_seeds: int) -> tuple[int, int]:
    """How many of n rows count as misfits, and how many seeds they get if that many are asked."""
    n_seeds = max(n_seeds, min(_LEAST_SEEDS, _FEW_VALUES // d))
    size = min(int(n * _MISFIT_SHARE), n_seeds * _ROWS_PER_SEED)
    return size, min(n_seeds, size // 2)


def group_misfits(
    engine: Engine, best: Solution, n_seeds: int, least_gain: float, rng: np.random.Generator
) -> Groups | None:
    """None for a small job, or if all the misfits together cost less than `least_gain`."""
    data, xp, (n, d) = engine.data, engine.data.xp, engine.data.X.shape
    size, n_seeds = pool_shape(n, d, n_seeds)
    if not n_seeds or n * best.centers.shape[0] * (d + 8) < _LEAST_WORK:
        return None
    costs = engine.costs(best.centers, best.labels)
    # A cluster that costs more than most may hold nothing but misfits.
    usual = best.errors / (best.weights + tiny(data))
    usual = xp.minimum(usual, xp.sum(best.errors) / xp.sum(best.weights))
    rows = largest(data, data.map(_excess, costs, best.labels, usual), size)
    costs, pool = data.at(costs, rows), engine.select(rows)
    if float(total(pool.data, costs)) <= least_gain:
        return None

    # The worse the fit, the closer together the seeds lie in the ranking.
    shares = ((np.arange(n_seeds) + rng.random(n_seeds)) / n_seeds) ** 2
    seeds = pool.data.rows(data.put(np.arange(n_seeds) + ((size - n_seeds) * shares).astype(int)))
    groups, count = update_for(pool, pool.nearest(seeds), seeds), -(-n_seeds // _SEEDS_PER_GROUP)
    means = merge_down(engine, groups.centers, groups.stats.weights, count)

    pool.reset()

    # Rows that would stay where they are go to a group apart, and so move no mean.
    labels, new_costs = pool.assign(means)
    labels = xp.where(new_costs < costs, labels, count)
    means = update_for(pool, labels, xp.concat((means, means[:1, :]))).centers[:count, :]
    labels, new_costs = pool.assign(means)
    savings = costs - xp.minimum(costs, new_costs)
    return Groups(means, totals_by_label(pool.data, labels, savings, count))


def _excess(part: Data, costs: Array, labels: Array, usual: Array) -> Array:
    return costs - part.xp.take(usual, labels)
