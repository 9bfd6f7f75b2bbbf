"""The default start on many rows: seed, iterate and refine on growing samples.

The few rows of a far cluster or a heavy tail may be in none of them. Then the first iteration on
all rows costs more than the samples foretold, and another is drawn by the rows' sensitivities
(Bachem, Lucic and Krause, "Practical coreset constructions for machine learning", 2017).
"""

import math
from functools import partial

import numpy as np

from .._engines.base import Engine, Update
from .._ops.csr import take_rows
from .._ops.data import Data
from .._ops.namespace import Array, to_host
from .._ops.pairwise import tiny
from .._ops.per_row import draw, spaced
from .lloyd import DEFAULT_TOL, Rules, Run, iterate_once, lloyd
from .monitor import Monitor
from .refinement.breathing import mend
from .refinement.deep import breathe
from .refinement.search import Search, Solution
from .seeding.plus_plus import greedy_plus_plus

SAMPLED_TOL = 1e-3
"""What a pass over all rows must gain after the samples. One over a sample must gain its share."""
AMPLE_ROWS = 1024
"""With so many rows for each centre, a sample shows a cluster of 1/50 of the usual size."""

# The first sample has this many rows for each centre. Smaller ones would save only Python's time.
_FIRST_ROWS, _LEAST_SIZE = 64, 1 << 13
_GROWTH = 4
# Beyond ample, the last sample takes up to this share of the rows, which costs next to nothing.
_FREE_SHARE = 1 / 32
_MOST_VALUES = 1 << 25
# A cluster surprises if its error exceeds the forecast by this many average clusters' errors.
_SURPRISE = 0.5
# Samples are drawn again only while they cut the distortion to this share.
_PROGRESS = 0.9
# A sample so much smaller than X affords a random breath, and a smaller one up to so many.
_CHEAP_RATIO, _MOST_BREATHS = 128, 4


def sample_sizes(n: int, d: int, k: int) -> list[int]:
    """Ascending. There are none where they would not pay."""
    first = max(_FIRST_ROWS * k, _LEAST_SIZE)
    size = max(AMPLE_ROWS * k, _GROWTH * first, min(int(_FREE_SHARE * n), _GROWTH * AMPLE_ROWS * k))
    size, sizes = min(size, n // _GROWTH, max(_MOST_VALUES // d, first)), list[int]()
    while size >= first:
        sizes.insert(0, size)
        size //= _GROWTH
    return sizes


def start_on_samples(
    engine: Engine,
    k: int,
    rules: Rules,
    monitor: Monitor,
    rng: np.random.Generator,
    seeds: Array | None,
) -> Update:
    """The first iteration on all rows, which the engine has just made."""
    n, d = engine.data.X.shape
    *sizes, largest = sample_sizes(n, d, k)
    fit = partial(_fit_sample, n, k, rules, monitor, rng)
    sample, centers = draw_sample(engine, largest, rng), seeds  # X is read for this one alone
    for size in sizes:
        centers = fit(draw_sample(sample, size, rng), centers).centers
    best = fit(sample, centers)
    del sample

    update, before = iterate_once(engine, best.centers, rules.n_fixed), math.inf
    while update.distortion < _PROGRESS * before and _surprises(engine.data, best, update):
        before, centers = update.distortion, update.centers
        best = fit(_coreset(engine, update, largest, rng), centers)
        update = iterate_once(engine, best.centers, rules.n_fixed)
    return update


def _fit_sample(
    n: int,
    k: int,
    rules: Rules,
    monitor: Monitor,
    rng: np.random.Generator,
    sample: Engine,
    centers: Array | None,
) -> Solution:
    """Go on from `centers` on a sample of n rows. Seeds make up for any that are lacking."""
    size, run = sample.data.X.shape[0], Run()
    rules = rules._replace(tol=max(SAMPLED_TOL * size / n, DEFAULT_TOL), is_brief=True)
    centers = greedy_plus_plus(sample, k, rng, centers)
    last = lloyd(sample, centers, {0: run}, rules)
    search = Search(sample, run, last, rules, monitor.for_samples(), DEFAULT_TOL)
    mend(search, rng)
    for _ in range(min(n // size // _CHEAP_RATIO, _MOST_BREATHS)):
        if not search.is_over:
            search.attempt(breathe(search, rng), rules)
    monitor.tick()
    return search.best


def draw_sample(engine: Engine, size: int, rng: np.random.Generator) -> Engine:
    """One row from each of `size` equal runs of X's weight. A row drawn twice weighs double."""
    data = engine.data
    if data.weights is None:
        return engine.select(spaced_rows(data, size, rng))
    rows, repeats = data.xp.unique_counts(draw(data, None, spaced(data, rng, size)))
    return engine.subset(take_rows(data, rows), data.xp.astype(repeats, data.wide) / size)


def spaced_rows(data: Data, size: int, rng: np.random.Generator) -> Array:
    """One from each of `size` equal runs of the rows, whatever their weights."""
    n = data.X.shape[0]
    return data.put((np.arange(size) * n + rng.integers(n, size=size)) // size)


def _surprises(data: Data, sampled: Solution, update: Update) -> bool:
    forecast = sampled.errors * (update.stats.weights / (sampled.weights + tiny(data)))
    excess = float(data.xp.max(update.errors - forecast))
    return excess > _SURPRISE * update.distortion / int(update.centers.shape[0])


def _coreset(engine: Engine, update: Update, size: int, rng: np.random.Generator) -> Engine:
    """Rows that are drawn by their cost, and so that no cluster is left out, with their weights."""
    data, xp = engine.data, engine.data.xp
    # The totals are added on the host, so that the weights have the same bits everywhere.
    errors, weights = (
        to_host(each).astype(float) for each in (update.errors, update.stats.weights)
    )
    floors = errors.sum() / len(errors) / np.maximum(weights, weights.sum() / size / len(errors))
    costs = engine.costs(update.centers, engine.labels)
    masses = data.map(_sensitivities, costs, engine.labels, data.put(floors, data.wide))
    del costs
    engine.reset()
    rows, repeats = xp.unique_counts(draw(data, masses, spaced(data, rng, size)))
    masses = data.at(masses, rows) / xp.astype(repeats, data.wide)
    return engine.subset(take_rows(data, rows), xp.min(masses) / masses / 2)


def _sensitivities(part: Data, costs: Array, labels: Array, floors: Array) -> Array:
    return costs + part.xp.take(floors, labels)
