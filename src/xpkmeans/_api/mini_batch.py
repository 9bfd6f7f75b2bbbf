"""A whole mini-batch fit."""

from functools import partial

from .._algorithm import mini_batch
from .._algorithm.mini_batch import Progress, Stopping
from .._algorithm.monitor import Monitor
from .._algorithm.restarts import fit
from .._calls.fitting import as_result
from .._calls.mini_batch.outcome import Outcome, export_state, in_callers_units
from .._calls.mini_batch.settings import BATCHING, MOVING, Settings
from .._calls.mini_batch.start import best_start, prepare_start
from .._input.dataset import Prepared
from .._input.placement import Placement
from .._input.source import Source
from .._input.transfer import beside
from .._ops.data import Data
from .._ops.namespace import Array
from .._ops.per_row import total, totals_by_label


def fit_batches_on(
    placement: Placement, *, X: Source, weights: Array | None, init: str | Array, settings: Settings
) -> Outcome:
    """`init` names a seeding, or holds one start after another."""
    (n, _), size = X.shape, settings.batch_size
    batches = prepare_start(placement, X, weights, init, settings)
    ready, data = batches.ready, batches.ready.engine.data
    start, sample = best_start(batches, init, settings)
    least_shift = settings.tol and settings.tol * mini_batch.mean_variance(sample)
    # A drawn row stands for the mean weight.
    weight = 1.0 if data.weights is None else float(data.add(_sum, data.weights)) / n
    most_steps = settings.max_iter * n // size
    end = mini_batch.run(
        batches.draw(size, most_steps, settings.rng(BATCHING)),
        start,
        settings.ratio,
        Stopping(least_shift, settings.patience, n / size),
        settings.rng(MOVING),
        partial(_print_step, ready, weight * n, most_steps) if settings.verbose else _ignore,
    )
    state = end.state._replace(
        centers=beside(data, end.state.centers), masses=end.state.masses * weight
    )
    exact = in_callers_units(ready, state.centers)
    centers, memory = export_state(ready, exact, X.is_single, state, end.n_steps, settings)
    if not settings.compute_labels:
        return Outcome(centers, memory, None, ready.restore_total(end.smoothed_cost * weight * n))

    rounded = data.xp.astype(state.centers, data.dtype)
    labels, costs = ready.engine.assign(rounded)
    if data.xp.all(totals_by_label(data, labels, None, settings.k) > 0):
        inertia = ready.restore_total(float(total(data, costs)))
        return Outcome(centers, memory, ready.export_rows(labels), inertia)
    del labels, costs
    unwatched = Monitor(None, False, ready.export_centers, ready.restore_total)
    result = as_result(fit(ready.engine, rounded, settings.repair, unwatched), ready, placement)
    return Outcome(result.centers, memory._replace(remainders=None), result.labels, result.inertia)


def _sum(part: Data, values: Array) -> Array:
    return part.xp.sum(values)


def _print_step(ready: Prepared, weight: float, most_steps: int, now: Progress) -> None:
    cost, smoothed = (ready.restore_total(weight * c) for c in (now.cost, now.smoothed_cost))
    print(f"Step {now.n_steps} of {most_steps}, estimated inertia {cost}, smoothed {smoothed}.")


def _ignore(now: Progress) -> None:
    pass
