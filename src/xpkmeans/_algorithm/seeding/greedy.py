"""The greedy rule: of a few rows drawn by their cost, the one that saves most is the next seed."""

import numpy as np

from ..._data import Data
from ..._engines.points import TABLE_ELEMENTS, TIE, distances_among
from ..._namespace import Array, running_totals
from ..sampling import uniform
from .pools import FAIR_SHARE, Pool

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
        totals = running_totals(masses)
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
