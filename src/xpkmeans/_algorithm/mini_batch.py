"""Mini-batch k-means (Sculley, 2010): each centre is a running mean of the rows it was given."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._engines.base import ClusterStats, Engine
from .._ops.data import Data, PerRow
from .._ops.namespace import Array, chunks, ordered_sum, to_host
from .._ops.per_row import draw, first_cluster, spaced, total
from .restarts import best_of
from .update import update_for

# Centres are judged by their masses only after this many rows for each: too few for a fair
# cluster to be missed by chance.
_ROWS_PER_CENTER = 10
# A light centre goes this share of the way from a costly row's centre to that row, and so splits
# the cluster. On the row itself, in many dimensions, it would win no other.
_REACH = 0.1
# Among random batches the later ones are labelled better, so a row counts in proportion to the
# mass before it. That doubles each step.
_RANDOM_PACE = 2
# An average of fewer batches is too noisy to show that they no longer improve.
_SETTLING_STEPS = 100
# A draw by weight passes over all the weights, so it is made for this share of the rows at once.
_DRAWN_SHARE = 1 / 16
# From batch to batch, the place in each run moves on by the golden ratio, so rows repeat late.
_GOLDEN_STEP = (5**0.5 - 1) / 2


class RunningMeans(NamedTuple):
    centers: Array
    """(k, d), in the dtype `data.wide`, so that late and small steps are not rounded away."""
    masses: NDArray[np.float64]
    """(k,): the weight behind each centre. On the sphere, the length of its rows' sum."""
    n_unjudged: int = 0
    """The rows seen since light centres were last looked for."""


class Stopping(NamedTuple):
    least_shift: float
    """Stop once the squares of the centres' moves add up to no more. Never, at 0."""
    patience: float
    """Stop after so many batches in a row without a new low of the smoothed cost."""
    window: float
    """About how many batches are smoothed over."""


class Progress(NamedTuple):
    state: RunningMeans
    n_steps: int
    cost: float
    """The mean cost of a row in the last batch."""
    smoothed_cost: float


class Start(NamedTuple):
    centers: Array
    inertia: float
    """On the sample that compares the starts."""


def best_start(sample: Engine, starts: Iterable[Array]) -> Start:
    """The centres of the lowest inertia on the sample's rows."""
    inertias = ((start, total(sample.data, sample.assign(start)[1])) for start in starts)
    return best_of({0: Start(start, float(inertia))} for start, inertia in inertias)[0]


def draw_batches(
    data: Data, size: int, count: int, rng: np.random.Generator
) -> Iterator[NDArray[np.intp]]:
    """The rows of `count` batches. Each has one from each of `size` equal runs of X's weight."""
    n, places = data.X.shape[0], rng.random(size)
    for group in chunks(count, 1 if data.weights is None else int(_DRAWN_SHARE * n) // size):
        within = places + np.arange(group.start, group.stop)[:, None] * _GOLDEN_STEP
        shares = (np.arange(1, size + 1) - (within - np.floor(within))) / size
        if data.weights is None:
            yield from np.ceil(shares * n).astype(np.intp) - 1
        else:
            drawn = draw(data, None, data.put(shares.ravel(), data.wide))
            yield from to_host(drawn).reshape(shares.shape)


def step(
    engine: Engine, state: RunningMeans, ratio: float, rng: np.random.Generator, pace: int = 1
) -> tuple[RunningMeans, float]:
    """The state after the engine's rows, and their inertia about the anchors of their statistics.

    Centres with less than `ratio` of the largest mass are put to better use from time to time.
    """
    data, centers, masses = engine.data, state.centers, state.masses
    labels = engine.nearest(centers)
    if masses.all():
        stats = engine.set_labels(labels, centers)
    else:  # a start may be so far from its rows that they must be summed again
        stats = update_for(engine, labels, centers).stats
        is_new = data.put(masses == 0) & (stats.members > 0)
        centers = data.xp.where(is_new[:, None], stats.anchors, centers)
    report = to_host(data.xp.concat((stats.weights, data.xp.sum(stats.scatter, keepdims=True))))
    centers = _pull(data, centers, data.put(masses / pace, data.wide), stats)
    masses, inertia = masses + report[:-1], float(report[-1])
    if data.metric.has_unit_length:
        masses *= np.sqrt(to_host(ordered_sum(centers * centers)))
    centers = data.metric.project(data, centers, state.centers)

    state = RunningMeans(centers, masses, state.n_unjudged + data.X.shape[0])
    if state.n_unjudged >= _ROWS_PER_CENTER * len(masses) and inertia > 0:
        state = _move_light_centers(engine, state, labels, ratio, rng)
    return state, inertia


def run(
    batches: Iterable[Engine],
    start: Array,
    ratio: float,
    stopping: Stopping,
    rng: np.random.Generator,
    watch: Callable[[Progress], None],
) -> Progress:
    """Step through random batches of unweighted rows until they end or a rule says to stop."""
    now = Progress(RunningMeans(start, np.zeros(start.shape[0])), 0, 0.0, 0.0)
    lowest, n_idle = math.inf, 0
    for batch in batches:
        state, inertia = step(batch, now.state, ratio, rng, _RANDOM_PACE)
        cost = inertia / batch.data.X.shape[0]
        # The first batch only measures the start, so the second replaces it.
        share = 1 / max(min(now.n_steps, stopping.window / 2), 1)
        smoothed = (1 - share) * now.smoothed_cost + share * cost
        before, now = now.state.centers, Progress(state, now.n_steps + 1, cost, smoothed)
        watch(now)
        if now.n_steps == 1:
            continue
        xp = batch.data.xp
        if stopping.least_shift and xp.sum((state.centers - before) ** 2) <= stopping.least_shift:
            break
        if now.n_steps >= min(stopping.window / 2, _SETTLING_STEPS):
            lowest, n_idle = (smoothed, 0) if smoothed < lowest else (lowest, n_idle + 1)
            if n_idle >= stopping.patience:
                break
    return now


def mean_variance(engine: Engine) -> float:
    """The variance of the rows, averaged over the columns."""
    data = engine.data
    whole = update_for(engine, first_cluster(data), data.rows(data.arange(1)))
    return float(whole.distortion / float(whole.stats.weights[0]) / data.X.shape[1])


def _pull(data: Data, centers: Array, masses: Array, stats: ClusterStats) -> Array:
    """The means of the summed rows together with those masses at the centres."""
    moved = stats.anchors - centers
    moved *= stats.weights[:, None]
    moved += stats.offsets
    moved /= data.xp.where(stats.members > 0, masses + stats.weights, 1.0)[:, None]
    moved += centers
    return moved


def _move_light_centers(
    engine: Engine, state: RunningMeans, labels: PerRow, ratio: float, rng: np.random.Generator
) -> RunningMeans:
    """The lightest go first, each towards a row that is drawn by its cost."""
    data, xp, (centers, masses, _), k = engine.data, engine.data.xp, state, len(state.masses)
    n_light = min(int(np.count_nonzero(masses < ratio * masses.max())), k - 1)
    if not n_light:
        return RunningMeans(centers, masses)
    drawn = draw(data, engine.costs(centers, labels), spaced(data, rng, n_light))
    rows = data.put(np.unique(to_host(drawn)).tolist())
    donors = xp.take(centers, data.at(labels, rows), axis=0)
    places = donors + _REACH * (xp.astype(data.take(rows), data.wide) - donors)
    places = data.metric.project(data, places, donors)

    order, sources, masses = np.argsort(masses, kind="stable"), np.arange(k), masses.copy()
    light = order[: rows.shape[0]]
    sources[light] = k + np.arange(len(light))
    masses[light] = masses[order[n_light]]  # or they would be found light again at once
    return RunningMeans(
        xp.take(xp.concat((centers, places)), data.put(sources.tolist()), axis=0), masses
    )
