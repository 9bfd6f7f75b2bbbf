"""`MiniBatchKMeans.fit` and `partial_fit`, from checked arguments to the caller's arrays."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._algorithm import mini_batch
from .._algorithm.footprint import fit_bytes
from .._algorithm.lloyd import Rules
from .._algorithm.metrics import fill_zero_rows
from .._algorithm.mini_batch import Progress, RunningMeans, Stopping
from .._algorithm.monitor import Monitor
from .._algorithm.restarts import Fit, FitOptions, count_starts, fit
from .._algorithm.seeding import SEEDINGS
from .._engines.base import Engine
from .._input.dataset import Dataset, open_dataset
from .._input.placement import Placement
from .._input.source import Source, has_cheap_rows
from .._input.transfer import like, to_device
from .._ops.data import Data, Metric
from .._ops.namespace import Array, share, to_host
from .._ops.per_row import total, totals_by_label
from .kmeans import as_result, warn_of_zero_rows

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
    metric: Metric
    verbose: bool

    def rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng((self.seed, *purpose))

    def without_iterations(self, seeding: str | None = None) -> FitOptions:
        """The options of a fit that only labels, and fills the clusters that are empty."""
        return FitOptions(self.k, seeding, 1, self.seed, False, Rules(0, 0.0, "farthest"))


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


class Fitted(NamedTuple):
    """What the estimator keeps."""

    centers: Array
    memory: Memory
    labels: Array | None = None
    inertia: float | None = None


def fit_batches(
    X: Source, weights: Array | None, init: str | Array, settings: Settings, placement: Placement
) -> Fitted:
    """A whole fit. `init` names a seeding, or holds one start after another."""
    (n, _), size = X.shape, settings.batch_size
    dataset, ahead = _open_with_samples(X, weights, init, settings, placement)
    start, sample = _choose_start(dataset, ahead, init, settings)
    data, most_steps = dataset.data, settings.max_iter * n // size
    least_shift = settings.tol and settings.tol * mini_batch.mean_variance(sample)
    # A drawn row stands for the mean weight.
    weight = 1.0 if data.weights is None else float(data.add(_sum, data.weights)) / n
    end = mini_batch.run(
        _batches(dataset, ahead, size, most_steps, settings.rng(_BATCHING)),
        start,
        settings.ratio,
        Stopping(least_shift, settings.patience, n / size),
        settings.rng(_MOVING),
        partial(_print_step, dataset, weight * n, most_steps) if settings.verbose else _ignore,
    )
    state = end.state._replace(
        centers=to_device(data, end.state.centers), masses=end.state.masses * weight
    )
    exact = to_host(dataset.restore_centers(state.centers))
    fitted = _export(dataset, exact, X.is_single, state, end.n_steps, settings)
    if not settings.compute_labels:
        return fitted._replace(inertia=dataset.export_total(end.smoothed_cost * weight * n))

    rounded = data.xp.astype(state.centers, data.dtype)
    labels, costs = dataset.engine.assign(rounded)
    if data.xp.all(totals_by_label(data, labels, None, settings.k) > 0):
        return _with_labels(fitted, dataset, labels, costs)
    del labels, costs
    result = as_result(_fill_empty(dataset, rounded, settings), dataset)
    memory = fitted.memory._replace(remainders=None)
    return Fitted(result.centers, memory, result.labels, result.inertia)


def first_step(
    X: Source, weights: Array | None, init: str | Array, settings: Settings, placement: Placement
) -> Fitted:
    """Seed from X, and take one step with all of it as the batch."""
    dataset, ahead = _open_with_samples(X, weights, init, settings, placement)
    start = to_device(dataset.data, _choose_start(dataset, ahead, init, settings)[0])
    state = _step(dataset, RunningMeans(start, np.zeros(settings.k)), 0, settings)
    exact = to_host(dataset.restore_centers(state.centers))
    return _after_step(dataset, exact, X.is_single, state, 1, settings)


def next_step(
    X: Source,
    weights: Array | None,
    centers: NDArray[Any],
    memory: Memory,
    settings: Settings,
    placement: Placement,
) -> Fitted:
    """One step from those centres, with all of X as the batch."""
    before = centers
    if memory.remainders is not None:
        before = np.add(centers, memory.remainders, dtype=np.float64)
    own_bytes = _work_bytes(X, X.shape[0], None, weights, settings)
    dataset = open_dataset(
        X, placement, settings.metric, settings.k, own_bytes, weights=weights, centers=before
    )
    shift = memory.mass_exponent - dataset.weight_exponents[0]
    masses = memory.masses * 2.0 ** min(max(shift, -_WIDEST_SHIFT), _WIDEST_SHIFT)
    start = RunningMeans(dataset.centers, masses, memory.n_unjudged)
    state = _step(dataset, start, memory.n_steps, settings)
    exact = to_host(dataset.restore_centers(state.centers))
    if dataset.may_underflow:  # in the batch's units, a tiny centre may have vanished
        exact = np.where((state.masses == masses)[:, None], before, exact)
    is_single = X.is_single and centers.dtype == np.float32
    return _after_step(dataset, exact, is_single, state, memory.n_steps + 1, settings)


def _work_bytes(
    X: Source, n_rows: int, seeding: str | None, weights: Array | None, settings: Settings
) -> int:
    """What the algorithm holds for so many of the rows."""
    n, d = X.shape
    n_stored = X.rows.nnz * n_rows // n if X.is_sparse else None
    return fit_bytes(
        n_rows, d, settings.without_iterations(seeding), weights is not None, X.is_single, n_stored
    )


def _row_bytes(X: Source) -> int:
    """What a picked row takes, once it is in the dtype of centres."""
    n, d = X.shape
    return X.nbytes // n + 1 if X.is_sparse else d * (4 if X.is_single else 8)


def _open_with_samples(
    X: Source, weights: Array | None, init: str | Array, settings: Settings, placement: Placement
) -> tuple[Dataset, int]:
    """A dataset with room for samples and batches, and the bytes of batches to pick ahead."""
    seeding, limit = init if isinstance(init, str) else None, placement.memory_limit
    sampled_bytes = _AHEAD_COPIES * _row_bytes(X) + _SAMPLED_ROW_BYTES
    own_bytes = (
        _work_bytes(X, X.shape[0], None, weights, settings)
        + _work_bytes(X, settings.init_size, seeding, weights, settings)
        + (2 * settings.init_size + settings.batch_size) * sampled_bytes
    )
    ahead = _AHEAD_BYTES
    if limit is not None:  # half of what is left, and none where that could raise the minimum
        ahead = min(ahead, max(limit - 2 * own_bytes - _PASS_BYTES, 0) // (2 * _AHEAD_COPIES))
    dataset = open_dataset(
        X, placement, settings.metric, settings.k, own_bytes + _AHEAD_COPIES * ahead,
        weights=weights, centers=None if seeding else init, centers_name="init",
    )  # fmt: skip
    return dataset, ahead


def _batches(
    dataset: Dataset, ahead_bytes: int, size: int, count: int, rng: np.random.Generator
) -> Iterator[Engine]:
    """Rows that are drawn by weight, and then weigh the same, on an engine for each batch.

    Where picking rows takes a pass over X, it is done for `ahead_bytes` of batches at once.
    """
    X, indexes = dataset.X, mini_batch.draw_batches(dataset.data, size, count, rng)
    is_cheap = dataset.data.is_in_memory or has_cheap_rows(X)
    ahead = 1 if is_cheap else min(ahead_bytes // (_row_bytes(X) * size), X.shape[0] // size)
    while group := list(itertools.islice(indexes, max(ahead, 1))):
        held = dataset.subset(np.concatenate(group))
        if len(group) == 1:
            yield held.engine
            continue
        for batch in np.arange(len(group) * size).reshape(-1, size):
            # A copy, or the last batch would hold all its group while the next is read.
            yield held.subset(batch).engine
        del held


def _choose_start(
    dataset: Dataset, ahead_bytes: int, init: str | Array, settings: Settings
) -> tuple[Array, Engine]:
    """The best start, on the batches' device, and the sample of X that has judged it."""
    k, is_named = settings.k, isinstance(init, str)
    count = count_starts(init, settings.n_init) if is_named else 1
    draws = _batches(dataset, ahead_bytes, settings.init_size, count + 1, settings.rng(_SAMPLING))
    judge = next(draws)
    starts: Iterable[Array]
    if is_named:
        samples: Iterable[Engine] = draws if count > 1 else [judge]
        if settings.init_size == dataset.X.shape[0]:  # a draw by weight would miss rows
            samples = [dataset.engine] * count
        starts = (SEEDINGS[init](s, k, settings.rng(_SEEDING, i)) for i, s in enumerate(samples))
    else:
        count = dataset.centers.shape[0] // k
        starts = (share(dataset.centers, start, count) for start in range(count))
    start, inertia = mini_batch.best_start(judge, (to_device(judge.data, one) for one in starts))
    if is_named and not inertia:
        # The sample has at most k distinct rows. Seeds that are copies take the rows that it lacks.
        seeds = dataset.data.xp.astype(to_device(dataset.data, start), dataset.data.dtype)
        start = to_device(judge.data, _fill_empty(dataset, seeds, settings).centers)
    return start, judge


def _fill_empty(dataset: Dataset, centers: Array, settings: Settings) -> Fit:
    monitor = Monitor(dataset.export_centers, dataset.export_total)
    return fit(dataset.engine, centers, settings.without_iterations(), [monitor])[0]


def _step(dataset: Dataset, state: RunningMeans, n_steps: int, settings: Settings) -> RunningMeans:
    return mini_batch.step(dataset.engine, state, settings.ratio, settings.rng(_MOVING, n_steps))[0]


def _after_step(
    dataset: Dataset,
    exact: Array,
    is_single: bool,
    state: RunningMeans,
    n_steps: int,
    settings: Settings,
) -> Fitted:
    fitted, xp = _export(dataset, exact, is_single, state, n_steps, settings), dataset.data.xp
    if not settings.compute_labels:
        return fitted
    rounded = xp.astype(state.centers, xp.float32) if is_single else state.centers
    return _with_labels(fitted, dataset, *dataset.engine.assign(rounded))


def _export(
    dataset: Dataset,
    exact: Array,
    is_single: bool,
    state: RunningMeans,
    n_steps: int,
    settings: Settings,
) -> Fitted:
    """`exact` are the centres on the host, in the caller's units and not yet rounded."""
    warn_of_zero_rows(dataset.n_zero_rows)
    rounded = exact.astype(np.float32) if is_single else exact
    remainders = (exact - rounded).astype(np.float32) if is_single else None
    masses = state.masses, dataset.weight_exponents[0]
    memory = Memory(remainders, *masses, state.n_unjudged, n_steps, settings.seed)
    return Fitted(like(rounded, dataset.X.model), memory)


def _with_labels(fitted: Fitted, dataset: Dataset, labels: Array, squares: Array) -> Fitted:
    return fitted._replace(
        labels=dataset.export_rows(fill_zero_rows(dataset.data, labels, 0)),
        inertia=dataset.export_total(float(total(dataset.data, squares))),
    )


def _sum(part: Data, values: Array) -> Array:
    return part.xp.sum(values)


def _print_step(dataset: Dataset, weight: float, most_steps: int, now: Progress) -> None:
    cost, smoothed = (dataset.export_total(weight * c) for c in (now.cost, now.smoothed_cost))
    print(f"Step {now.n_steps} of {most_steps}, estimated inertia {cost}, smoothed {smoothed}.")


def _ignore(now: Progress) -> None:
    pass
