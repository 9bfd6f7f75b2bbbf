"""One stage of greedy k-means++, on a pool of rows that stands for all of X.

Of a few rows that are drawn by their cost, the one that saves most is the next seed.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._ops.csr import Sample, row_values, stays_sparse, take_sparse
from ..._ops.data import Data, PerRow
from ..._ops.namespace import Array, rough_totals
from ..._ops.pairwise import TABLE_ELEMENTS, TIE, distances_among, tiny
from ..._ops.per_row import draw, spaced, uniform

FAIR_SHARE = 1 / 64
"""Rows drawn by their cost stop being a fair sample once new seeds leave only this share of it."""

# Enough rows in each future cluster to tell its middle from its edge.
_ROWS_PER_SEED = 16
_AMPLE_ROWS = 1024
# Long rows make do with fewer, where those would take as long as the iterations on all rows.
_LEAST_ROWS = 256
_LEAST_VALUES = 1 << 16
_AFFORDABLE_SHARE = 1 / 8
# This share of the rows costs little beside a pass over them all.
_FREE_SHARE = 1 / 64
# Beyond these, seeding for a huge k would outlast the iterations, or outgrow X.
_MOST_ROWS = 1 << 13
_MOST_VALUES = 1 << 22
WIDE_COLUMNS = _MOST_VALUES // _AMPLE_ROWS
"""With more, a dense pool is too small. Up to here, sparse rows are seeded as dense ones are."""
# However long the rows are, there must be some to choose from.
_FEWEST_LONG_ROWS = 16
# Caps the ratio between the weights in a pool, so that they cannot overflow.
_LIGHTEST = 2.0**-30


class Pool(NamedTuple):
    rows: Array | Sample
    weights: Array | None
    costs: Array
    """Squared distances to the seeds so far."""
    is_sample: bool
    """Otherwise the rows are X itself."""

    def take(self, data: Data, indexes: Array) -> Array:
        """Dense copies of some of the rows."""
        rows = self.rows
        return (
            rows.dense(indexes) if isinstance(rows, Sample) else data.xp.take(rows, indexes, axis=0)
        )


def pool_size(n: int, d: int, n_stored: int | None, n_seeds: int) -> int:
    width = row_values(n, d, n_stored) if d > WIDE_COLUMNS else d
    affordable = max(_LEAST_ROWS, _LEAST_VALUES // width, int(_AFFORDABLE_SHARE * n))
    size = max(_ROWS_PER_SEED * n_seeds, min(_AMPLE_ROWS, affordable), int(_FREE_SHARE * n))
    return min(size, n, _MOST_ROWS, max(_MOST_VALUES // width, _FEWEST_LONG_ROWS))


def draw_pool(data: Data, costs: PerRow, n_seeds: int, rng: np.random.Generator) -> Pool:
    """Rows drawn by their cost, on which to bring the seeds up to `n_seeds`."""
    xp, (n, d) = data.xp, data.X.shape
    size = pool_size(n, d, data.n_stored, n_seeds)
    take = partial(take_sparse, data) if stays_sparse(data) else data.take
    if size == n:
        rows = data.arange(n)
        weights = None if data.weights is None else data.at(data.weights, rows)
        return Pool(take(rows), weights, data.at(costs, rows), is_sample=False)
    drawn = draw(data, costs, spaced(data, rng, size))
    costs = data.at(costs, drawn)
    # A row drawn by its cost stands for rows of weight in proportion to 1 / cost.
    least = xp.max(costs) * _LIGHTEST + tiny(data)
    return Pool(take(drawn), least / (costs + least), costs, is_sample=True)


# Seeds are picked in batches of this share of those before them, so that few collide.
_BATCH_SHARE = 1 / 16
# A smaller batch saves less than the check for collisions costs.
_LEAST_BATCH = 8


def pick(
    data: Data, pool: Pool, n_seeds: int, wanted: int, n_trials: int, rng: np.random.Generator
) -> Array:
    """Up to `wanted` rows of the pool to follow `n_seeds` seeds: none only if no cost is left.

    All the work is queued first. A single read then drops the picks that collided or came too late.
    """
    xp, size = data.xp, pool.rows.shape[0]
    distances = distances_among(data, pool.rows, pool.weights)
    # A row's mass is its weight times its cost.
    masses = pool.costs if pool.weights is None else pool.costs * pool.weights
    batches = _plan_batches(n_seeds, wanted, TABLE_ELEMENTS // (n_trials * size))
    shares = uniform(data, rng, sum(batches), n_trials + 1)
    handicaps = data.put(1 + TIE * np.arange(n_trials), data.wide)  # on a tie, the first wins
    ones, zero = xp.ones_like(masses), data.put(0.0, data.wide)

    picks, masses_left, start = [], [], 0
    for count in batches:
        batch, start = shares[start : start + count, :], start + count
        totals = rough_totals(masses)
        left = totals[-1:]
        candidates = xp.searchsorted(totals, xp.reshape(batch[:, 1:] * left, (-1,)))
        table = xp.minimum(distances(candidates), masses)
        best = xp.argmin(xp.reshape(table @ ones, (count, n_trials)) * handicaps, axis=1)
        if count == 1:
            chosen, masses = xp.take(candidates, best), xp.take(table, best, axis=0)[0, :]
        else:
            best = best + data.arange(count) * n_trials
            chosen, table = xp.take(candidates, best), xp.take(table, best, axis=0)
            survives = _survives(data, chosen, table, masses, batch[:, 0])
            masses = xp.min(xp.where(survives[:, None], table, masses), axis=0)
            left = xp.where(survives, left, zero)
        masses = xp.maximum(masses, zero)
        picks.append(chosen)
        masses_left.append(left)
    left = xp.concat(masses_left)
    kept = xp.concat(picks)[left > (FAIR_SHARE * left[0] if pool.is_sample else zero)]
    return xp.astype(pool.take(data, kept[: min(wanted, kept.shape[0])]), data.dtype)


def _plan_batches(n_seeds: int, wanted: int, largest: int) -> list[int]:
    """Batch sizes for `wanted` more seeds, with spares for those that may collide."""
    sizes, end = [], n_seeds + wanted
    while n_seeds < end:
        size = min(int(n_seeds * _BATCH_SHARE), largest)
        is_batch = size >= _LEAST_BATCH
        sizes.append(size if is_batch else 1)
        n_seeds += int(size * (1 - _BATCH_SHARE)) if is_batch else 1
    return sizes


def _survives(data: Data, chosen: Array, table: Array, masses: Array, shares: Array) -> Array:
    """A pick stays with the share of its cost that the batch's earlier picks leave it."""
    xp, turns = data.xp, data.arange(chosen.shape[0])
    before = xp.take(masses, chosen)
    after = xp.min(xp.where(turns[:, None] < turns, xp.take(table, chosen, axis=1), before), axis=0)
    return (after >= shares * before) & (after > 0)
