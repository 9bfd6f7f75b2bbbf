"""The default seeding. Wide sparse rows get twice the seeds, which settle and are then merged.

A sparse row is mostly noise that its cluster's mean lacks. As seeds, the shortest rows therefore
take nearly all others, and the rest stay alone. Which seeds have a cluster behind them shows only
once they have become means.
"""

import numpy as np

from ..._engines.base import Engine
from ..._ops.csr import row_values
from ..._ops.namespace import Array
from ..._ops.per_row import first_cluster, total
from ..refinement.breathing import settle_and_merge
from ..update import update_for
from .greedy import WIDE_COLUMNS
from .plus_plus import greedy_plus_plus, lower_costs

_MOST_SEEDS = 2048
# Any nearer to the mean, seeds that are outliers would no longer keep a cluster to themselves.
_LEAST_TRUST = 1 / 4


def is_wide_and_sparse(n: int, d: int, n_stored: int | None) -> bool:
    return d > WIDE_COLUMNS and row_values(n, d, n_stored) < d


def count_seeds(n: int, d: int, n_stored: int | None, k: int) -> int:
    is_thinned = k > 1 and is_wide_and_sparse(n, d, n_stored)
    return max(min(2 * k, n, _MOST_SEEDS), k) if is_thinned else k


def auto_seeds(
    engine: Engine, k: int, rng: np.random.Generator, seeds: Array | None = None
) -> Array:
    data, (n, d) = engine.data, engine.data.X.shape
    count = count_seeds(n, d, data.n_stored, k) if seeds is None else k
    seeds = greedy_plus_plus(engine, count, rng, seeds)
    if count == k:
        return seeds
    return settle_and_merge(engine, _shrunk(engine, seeds), k)


def _shrunk(engine: Engine, seeds: Array) -> Array:
    """The seeds, drawn towards the mean by the share of the variance that they leave."""
    data = engine.data
    left = float(total(data, lower_costs(engine, None, seeds)))
    whole = update_for(engine, first_cluster(data), seeds[:1, :])
    engine.reset()
    if not left:
        return seeds
    pull = min(left / max(whole.distortion, left), 1 - _LEAST_TRUST)
    pull = round(pull, 4)  # its last bits depend on how the rows are divided
    return seeds + pull * (whole.centers - seeds)
