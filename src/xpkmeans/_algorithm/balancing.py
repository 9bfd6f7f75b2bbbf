"""The way from free clusters to clusters of limited size."""

import math

import numpy as np

from .._engines.base import Engine
from .._ops.data import PerRow
from .._ops.grouping import with_entries
from .._ops.namespace import Array, to_host
from .._ops.per_row import count_rows
from .empty import REPAIRS
from .limits import Balancer, Limits
from .lloyd import Rules
from .monitor import Monitor
from .refinement.splitting import sample_clusters
from .sampling import SAMPLED_TOL, sample_sizes, spaced_rows
from .update import update_for

_LIMITED_TOL = 5e-4

# While the centres settle, sizes may miss their limits by this share of the mean size.
_LEEWAY = 0.04
# They have settled once an iteration gains less than this share, or so many rows a cluster.
_SETTLING_TOL, _NOISE = 1e-4, 0.3
_SHARING_ROUNDS = 4
# In one round, a cluster takes at most this many more centres.
_MOST_ADDED = 16
# Other clusters absorb part of the rows that a centre leaves behind, so only this share counts.
_GIVER_SHARE = 0.6
# The first prices, which must rise from 0, are found on so many rows for each centre.
_FIRST_ROWS, _GROWTH = 24, 4


def auto_tol(n: int, d: int, k: int) -> float:
    """What `tol="auto"` stands for once the centres have settled."""
    return SAMPLED_TOL if sample_sizes(n, d, k) else _LIMITED_TOL


def stage_sizes(n: int, d: int, k: int) -> list[int]:
    """Growing samples, and last all n rows."""
    sizes = [n]
    size = max(sample_sizes(n, d, k), default=n // _GROWTH)
    while size >= _FIRST_ROWS * k:
        sizes.insert(0, size)
        size //= _GROWTH
    return sizes


def _settling_sizes(n: int, d: int, k: int) -> list[int]:
    """Where a free fit would settle on samples, so does this one."""
    return stage_sizes(n, d, k)[: -1 if sample_sizes(n, d, k) else None]


def assign_within(engine: Engine, centers: Array, limits: Limits) -> PerRow:
    """The labels of least cost that keep to the limits."""
    return primed_balancer(engine, centers, limits)(engine, centers)


def primed_balancer(engine: Engine, centers: Array, limits: Limits) -> Balancer:
    """A balancer for all rows, which starts from prices found on growing samples."""
    (n, d), k, rng = engine.data.X.shape, centers.shape[0], np.random.default_rng(0)
    balancer = Balancer(limits)
    for size in stage_sizes(n, d, k)[:-1]:
        balancer = balancer.for_other_rows(limits.for_sample(size, n))
        balancer(engine.select(spaced_rows(engine.data, size, rng)), centers)
    return balancer.for_other_rows(limits)


def settle_within(
    engine: Engine,
    centers: Array,
    limits: Limits,
    rules: Rules,
    monitor: Monitor,
    rng: np.random.Generator,
) -> tuple[Array, Balancer]:
    """From free centres to centres and a balancer that have all but converged under the limits."""
    (n, d), k = engine.data.X.shape, centers.shape[0]
    balancer = Balancer(limits)
    for stage, size in enumerate(_settling_sizes(n, d, k)):
        sample = engine if size == n else engine.select(spaced_rows(engine.data, size, rng))
        own = limits.for_sample(size, n)
        if not stage:
            centers = _share_out(sample, centers, own, rules.n_fixed)
        balancer = balancer.for_other_rows(own, math.ceil(_LEEWAY * size / k))
        centers = _settle(sample, centers, balancer, own, rules, monitor)
    return centers, balancer.for_other_rows(limits)


def _settle(
    engine: Engine,
    centers: Array,
    balancer: Balancer,
    limits: Limits,
    rules: Rules,
    monitor: Monitor,
) -> Array:
    before, tol = math.inf, max(_NOISE * centers.shape[0] / engine.data.X.shape[0], _SETTLING_TOL)
    engine.reset()
    for _ in range(rules.max_iter):
        labels = balancer(engine, centers)
        update = update_for(engine, labels, centers, rules.n_fixed)
        # Each row by which a size misses its limit has saved that cluster's price.
        counts = to_host(count_rows(engine.data, labels, centers.shape[0]))
        value = update.distortion + balancer.prices @ limits.misses(counts, balancer.prices)
        centers = (REPAIRS[rules.on_empty](engine, update) if update.n_empty else update).centers
        monitor.tick()
        if abs(before - value) <= tol * value:
            break
        before = value
    return centers


def _share_out(engine: Engine, centers: Array, limits: Limits, n_fixed: int) -> Array:
    """Move centres from clusters that are far too small to those that are far too large.

    Prices alone would take very long to pull them there. In the end, the larger a cluster is, the
    larger are the limits that it gets.
    """
    data, xp, k = engine.data, engine.data.xp, centers.shape[0]
    lows, highs = (np.sort(each[n_fixed:]) for each in limits)
    for turn in range(_SHARING_ROUNDS + 1):
        labels = engine.nearest(centers)
        sizes = to_host(count_rows(data, labels, k))[n_fixed:]
        order = np.argsort(sizes, kind="stable")
        # How many centres each cluster's rows call for.
        needs = sizes[order] / np.clip(sizes[order], lows, highs).clip(1)
        by_need, count = np.argsort(needs, kind="stable"), len(needs) // 2
        extra = (needs[:, None] - np.arange(1, _MOST_ADDED + 1)).ravel()
        takers = np.argsort(-extra, kind="stable")[:count]
        # A move pays if the excess that it takes over is more than the rows that it leaves behind.
        count = int(np.count_nonzero(extra[takers] > needs[by_need[:count]] * _GIVER_SHARE))
        if not count or turn == _SHARING_ROUNDS:
            break
        givers = order[by_need[:count]] + n_fixed
        clusters, places = (
            order[takers[:count] // _MOST_ADDED] + n_fixed,
            takers[:count] % _MOST_ADDED,
        )
        distinct, which = np.unique_inverse(clusters)
        members = to_host(sample_clusters(data, labels, k, data.put(distinct), _MOST_ADDED))
        rows = data.rows(data.put(members[which, places]))
        centers = with_entries(centers, data.put(givers), rows)
        engine.reset()
        centers = update_for(engine, engine.nearest(centers), centers, n_fixed).centers
    slots = np.lexsort(tuple(each[n_fixed:] for each in limits))
    sources = np.arange(k)
    sources[slots + n_fixed] = order + n_fixed
    return xp.take(centers, data.put(sources), axis=0)
