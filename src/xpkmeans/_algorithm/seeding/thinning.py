"""The default seeding. Wide sparse rows get twice the seeds, which settle and are then merged.

A sparse row is mostly noise that its cluster's mean lacks. As seeds, the shortest rows therefore
take nearly all others, and the rest stay alone. Which seeds have a cluster behind them shows only
once they have become means.
"""

import numpy as np

from ..._engines.base import Engine
from ..._ops.csr import row_values
from ..._ops.data import Data
from ..._ops.namespace import Array, to_host
from ..._ops.pairwise import tiny
from ..._ops.per_row import first_cluster, total
from ..._ops.scatter import scatter_add
from ..lloyd import Rules, Run, lloyd
from ..metrics import onto_sphere
from ..refinement.merging import merge_costs
from ..update import update_for
from .greedy import WIDE_COLUMNS
from .plus_plus import greedy_plus_plus, lower_costs

# The merges take a table of all pairs of seeds.
_MOST_SEEDS = 2048
_SETTLING = Rules(max_iter=2, tol=0.0, on_empty="farthest")
# Any nearer to the mean, seeds that are outliers would no longer keep a cluster to themselves.
_LEAST_TRUST = 1 / 4


def count_seeds(n: int, d: int, n_stored: int | None, k: int) -> int:
    is_thinned = k > 1 and d > WIDE_COLUMNS and row_values(n, d, n_stored) < d
    return max(min(2 * k, n, _MOST_SEEDS), k) if is_thinned else k


def auto_seeds(engine: Engine, k: int, rng: np.random.Generator) -> Array:
    data, (n, d) = engine.data, engine.data.X.shape
    count = count_seeds(n, d, data.n_stored, k)
    seeds = greedy_plus_plus(engine, count, rng)
    if count == k:
        return seeds
    seeds = _shrunk(engine, seeds)
    settled = lloyd(engine, Run(seeds), _SETTLING, lambda *_: False, may_stride=True).last
    assert settled is not None
    centers, weights = settled.centers, settled.stats.weights
    del seeds, settled
    engine.reset()
    centers = _merged(data, centers, weights, k)
    if data.is_spherical:
        centers = onto_sphere(data, centers, data.rows(data.arange(1)))
    return data.xp.astype(centers, data.dtype, copy=False)


def _shrunk(engine: Engine, seeds: Array) -> Array:
    """The seeds, drawn towards the mean by the share of the variance that they leave."""
    data = engine.data
    left = float(total(data, lower_costs(engine, None, seeds)))
    whole = update_for(engine, first_cluster(data), seeds[:1, :])
    engine.reset()
    if not left:
        return seeds
    pull = min(left / max(whole.distortion, left), 1 - _LEAST_TRUST)
    return seeds + pull * (whole.centers - seeds)


def _merged(data: Data, centers: Array, weights: Array, k: int) -> Array:
    """As `merge_down`, but from one table.

    Here most centres have the same cheapest partner, so its rounds would each merge a few pairs,
    and measure all the long centres again.
    """
    count, masses = centers.shape[0], to_host(weights) + tiny(data)
    costs = np.concat([to_host(table) for table in merge_costs(data, centers, weights)])
    costs = np.maximum(costs, costs.T)
    groups, totals, partners = np.arange(count), masses.copy(), costs.argmin(axis=1)
    for _ in range(count - k):
        one = costs[np.arange(count), partners].argmin()
        keeper, leaver = sorted((one, partners[one]))
        # Lance and Williams's formula for Ward's cost.
        joint = totals[keeper] + totals[leaver] + totals
        row = sum((totals[old] + totals) / joint * costs[old] for old in (keeper, leaver))
        costs[keeper] = costs[:, keeper] = row - totals / joint * costs[keeper, leaver]
        costs[leaver] = costs[:, leaver] = np.inf
        # A merged cluster is never a cheaper partner than both its parts.
        is_stale = (partners == keeper) | (partners == leaver) | (np.arange(count) == keeper)
        partners[is_stale] = costs[is_stale].argmin(axis=1)
        partners[leaver] = leaver
        totals[keeper] += totals[leaver]
        groups[groups == leaver] = keeper
    shares = data.put(masses / totals[groups])[:, None]
    return scatter_add(data.put(np.unique_inverse(groups).inverse_indices), shares * centers, k)
