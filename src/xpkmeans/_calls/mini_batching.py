"""A mini-batch fit, and one step of it, from checked arguments to the caller's arrays."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._algorithm import mini_batch
from .._algorithm.fit import Plan, fit
from .._algorithm.footprint import fit_bytes
from .._algorithm.lloyd import Rules
from .._algorithm.mini_batch import Progress, State, Stopping
from .._algorithm.monitor import Monitor
from .._algorithm.per_row import total, totals_by_label
from .._algorithm.seeding import RANDOM_SEEDINGS, SEEDINGS
from .._boundary import scaling
from .._boundary.batches import Batches, row_bytes
from .._boundary.budget import Demand
from .._boundary.placement import Site
from .._boundary.prepare import Prepared, prepare
from .._boundary.source import Source
from .._boundary.transfer import beside, like
from .._data import Data
from .._engines.protocol import Engine
from .._namespace import Array, to_host
from .fitting import as_result

# Each purpose has its own stream of random numbers, so how far one is drawn ahead changes nothing.
_SAMPLING, _SEEDING, _BATCHING, _MOVING = range(4)
# Batches from a file or from Dask are picked ahead, up to this size. Picking takes three copies.
_AHEAD_BYTES = 1 << 27
_AHEAD_COPIES = 3
# What a sampled row takes on its engine beside its values, and what the passes over X need.
_SAMPLED_ROW_BYTES = 128
_PASS_BYTES = 1 << 22
# Beyond this power of two, one batch's weights make another's negligible.
_WIDEST_SHIFT = 100


@dataclass(frozen=True, slots=True)
class Settings:
    """The parameters of `MiniBatchKMeans`, checked."""

    k: int
    seed: int
    batch_size: int
    init_size: int
    n_init: int
    max_iter: int
    tol: float
    patience: float
    ratio: float
    compute_labels: bool
    is_spherical: bool
    memory_limit: int | None
    verbose: bool

    def rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng((self.seed, *purpose))

    @property
    def repair(self) -> Plan:
        """A fit of no iterations only labels, and fills the clusters that are empty."""
        return Plan(self.k, 1, self.seed, False, Rules(0, 0.0, "farthest"))


class Memory(NamedTuple):
    """What the next batch needs beside the centres. It is on the host, whatever the device."""

    remainders: NDArray[np.float32] | None
    """What rounding to float32 took from the centres."""
    masses: NDArray[np.float64]
    mass_exponent: int
    """The power of two that brings the masses to the caller's units."""
    n_unjudged: int
    n_steps: int
    seed: int


class Outcome(NamedTuple):
    centers: Array
    memory: Memory
    labels: Array | None
    inertia: float | None


def fit_batches_on(
    site: Site, *, X: Source, weights: Array | None, init: str | Array, settings: Settings
) -> Outcome:
    """`init` names a seeding, or holds one start after another."""
    (n, _), size = X.shape, settings.batch_size
    batches = _prepare_start(site, X, weights, init, settings)
    ready, data = batches.ready, batches.ready.engine.data
    start, sample = _start(batches, init, settings)
    least_shift = settings.tol and settings.tol * mini_batch.mean_variance(sample)
    # A drawn row stands for the mean weight.
    weight = 1.0 if data.weights is None else float(data.add(_sum, data.weights)) / n
    most_steps = settings.max_iter * n // size
    end = mini_batch.run(
        batches.draw(size, most_steps, settings.rng(_BATCHING)),
        start,
        settings.ratio,
        Stopping(least_shift, settings.patience, n / size),
        settings.rng(_MOVING),
        partial(_print_step, ready, weight * n, most_steps) if settings.verbose else _ignore,
    )
    state = end.state._replace(
        centers=beside(data, end.state.centers), masses=end.state.masses * weight
    )
    exact = _in_callers_units(ready, state.centers)
    centers, memory = _export(ready, exact, X.is_single, state, end.n_steps, settings)
    if not settings.compute_labels:
        return Outcome(centers, memory, None, ready.restore_total(end.smoothed_cost * weight * n))

    rounded = data.xp.astype(state.centers, data.dtype)
    labels, costs = ready.engine.assign(rounded)
    if data.xp.all(totals_by_label(data, labels, None, settings.k) > 0):
        inertia = ready.restore_total(float(total(data, costs)))
        return Outcome(centers, memory, ready.export_rows(labels), inertia)
    del labels, costs
    unwatched = Monitor(None, False, ready.export_centers, ready.restore_total)
    result = as_result(fit(ready.engine, rounded, settings.repair, unwatched), ready, site)
    return Outcome(result.centers, memory._replace(remainders=None), result.labels, result.inertia)


def first_step_on(
    site: Site, *, X: Source, weights: Array | None, init: str | Array, settings: Settings
) -> Outcome:
    batches = _prepare_start(site, X, weights, init, settings)
    ready, start = batches.ready, _start(batches, init, settings)[0]
    state = State(beside(ready.engine.data, start), np.zeros(settings.k))
    state = _step(ready, state, 0, settings)
    exact = _in_callers_units(ready, state.centers)
    return _after_step(ready, exact, X.is_single, state, 1, settings)


def next_step_on(
    site: Site,
    *,
    X: Source,
    weights: Array | None,
    centers: NDArray[Any],
    memory: Memory,
    settings: Settings,
) -> Outcome:
    before = centers
    if memory.remainders is not None:
        before = np.add(centers, memory.remainders, dtype=np.float64)
    own_bytes = _work_bytes(X, X.shape[0], None, weights, settings)
    demand = Demand(settings.k, own_bytes, settings.memory_limit)
    ready = prepare(
        X, site, demand, is_spherical=settings.is_spherical, weights=weights, centers=before
    )
    shift = min(max(memory.mass_exponent - ready.weight_exponent, -_WIDEST_SHIFT), _WIDEST_SHIFT)
    start = State(ready.centers, memory.masses * 2.0**shift, memory.n_unjudged)
    state = _step(ready, start, memory.n_steps, settings)
    exact = _in_callers_units(ready, state.centers)
    if centers.dtype == np.float64:  # in the batch's units, a far centre may have been clamped
        exact = np.where((state.masses == start.masses)[:, None], before, exact)
    is_single = X.is_single and centers.dtype == np.float32
    return _after_step(ready, exact, is_single, state, memory.n_steps + 1, settings)


def _prepare_start(
    site: Site, X: Source, weights: Array | None, init: str | Array, settings: Settings
) -> Batches:
    name, limit = init if isinstance(init, str) else None, settings.memory_limit
    sampled_bytes = _AHEAD_COPIES * row_bytes(X) + _SAMPLED_ROW_BYTES
    own_bytes = (
        _work_bytes(X, X.shape[0], None, weights, settings)
        + _work_bytes(X, settings.init_size, name, weights, settings)
        + (2 * settings.init_size + settings.batch_size) * sampled_bytes
    )
    ahead = _AHEAD_BYTES
    if limit is not None:  # half of what is left, and none where that could raise the minimum
        ahead = min(ahead, max(limit - 2 * own_bytes - _PASS_BYTES, 0) // (2 * _AHEAD_COPIES))
    ready = prepare(
        X,
        site,
        Demand(settings.k, own_bytes + _AHEAD_COPIES * ahead, limit),
        is_spherical=settings.is_spherical,
        weights=weights,
        centers=None if name else init,
        centers_name="init",
    )
    return Batches(ready, site, ahead)


def _work_bytes(
    X: Source, n_rows: int, init: str | None, weights: Array | None, settings: Settings
) -> int:
    """What the algorithm holds for so many of the rows."""
    n, d = X.shape
    n_stored = X.rows.nnz * n_rows // n if X.is_sparse else None
    return fit_bytes(n_rows, d, settings.repair, init, weights is not None, n_stored)


def _start(batches: Batches, init: str | Array, settings: Settings) -> tuple[Array, Engine]:
    """The best start, beside the batches, and the sample of X that has judged it."""
    ready, k = batches.ready, settings.k
    is_random = isinstance(init, str) and init in RANDOM_SEEDINGS
    count = settings.n_init if is_random else 1
    draws = batches.draw(settings.init_size, count + 1, settings.rng(_SAMPLING))
    judge = next(draws)
    starts: Iterable[Array]
    if not isinstance(init, str):
        assert ready.centers is not None
        starts = (ready.centers[at : at + k, :] for at in range(0, init.shape[0], k))
        count = init.shape[0] // k
    elif settings.init_size == ready.X.shape[0]:  # a draw by weight would miss rows
        starts = (SEEDINGS[init](ready.engine, k, settings.rng(_SEEDING, i)) for i in range(count))
    else:
        samples = draws if count > 1 else [judge]
        starts = (SEEDINGS[init](s, k, settings.rng(_SEEDING, i)) for i, s in enumerate(samples))
    starts = (beside(judge.data, start) for start in starts)
    return min(starts, key=partial(_inertia, judge)) if count > 1 else next(iter(starts)), judge


def _step(ready: Prepared, state: State, n_steps: int, settings: Settings) -> State:
    rng = settings.rng(_MOVING, n_steps)
    return mini_batch.step(ready.engine, state, settings.ratio, rng)[0]


def _after_step(
    ready: Prepared, exact: Array, is_single: bool, state: State, n_steps: int, settings: Settings
) -> Outcome:
    centers, memory = _export(ready, exact, is_single, state, n_steps, settings)
    if not settings.compute_labels:
        return Outcome(centers, memory, None, None)
    data, xp = ready.engine.data, ready.engine.data.xp
    rounded = xp.astype(state.centers, xp.float32) if is_single else state.centers
    labels, costs = ready.engine.assign(rounded)
    inertia = ready.restore_total(float(total(data, costs)))
    return Outcome(centers, memory, ready.export_rows(labels), inertia)


def _in_callers_units(ready: Prepared, centers: Array) -> Array:
    centers = to_host(centers)
    return centers if ready.half_scale is None else scaling.scale(centers, 1 / ready.half_scale)


def _export(
    ready: Prepared, exact: Array, is_single: bool, state: State, n_steps: int, settings: Settings
) -> tuple[Array, Memory]:
    rounded = exact.astype(np.float32) if is_single else exact
    remainders = (exact - rounded).astype(np.float32) if is_single else None
    masses = state.masses, ready.weight_exponent
    memory = Memory(remainders, *masses, state.n_unjudged, n_steps, settings.seed)
    return like(rounded, ready.X.model), memory


def _inertia(engine: Engine, centers: Array) -> float:
    return float(total(engine.data, engine.assign(centers)[1]))


def _sum(part: Data, values: Array) -> Array:
    return part.xp.sum(values)


def _print_step(ready: Prepared, weight: float, most_steps: int, now: Progress) -> None:
    cost, smoothed = (ready.restore_total(weight * c) for c in (now.cost, now.smoothed_cost))
    print(f"Step {now.n_steps} of {most_steps}, estimated inertia {cost}, smoothed {smoothed}.")


def _ignore(now: Progress) -> None:
    pass
