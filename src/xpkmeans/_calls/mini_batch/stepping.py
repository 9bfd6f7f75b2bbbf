"""One step, with all of X as the batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._algorithm import mini_batch
from ..._algorithm.mini_batch import State
from ..._input.budget import Demand
from ..._input.dataset import Prepared, prepare
from ..._input.placement import Placement
from ..._input.source import Source
from ..._input.transfer import beside
from ..._ops.namespace import Array
from ..._ops.per_row import total
from .outcome import Memory, Outcome, export_state, in_callers_units
from .settings import MOVING, Settings, work_bytes
from .start import best_start, prepare_start

# Beyond this power of two, one batch's weights make another's negligible.
_WIDEST_SHIFT = 100


def first_step_on(
    placement: Placement, *, X: Source, weights: Array | None, init: str | Array, settings: Settings
) -> Outcome:
    batches = prepare_start(placement, X, weights, init, settings)
    ready, start = batches.ready, best_start(batches, init, settings)[0]
    state = State(beside(ready.engine.data, start), np.zeros(settings.k))
    state = _step(ready, state, 0, settings)
    exact = in_callers_units(ready, state.centers)
    return _after_step(ready, exact, X.is_single, state, 1, settings)


def next_step_on(
    placement: Placement,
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
    own_bytes = work_bytes(X, X.shape[0], None, weights, settings)
    demand = Demand(settings.k, own_bytes, settings.memory_limit)
    ready = prepare(
        X, placement, demand, is_spherical=settings.is_spherical, weights=weights, centers=before
    )
    shift = min(max(memory.mass_exponent - ready.weight_exponent, -_WIDEST_SHIFT), _WIDEST_SHIFT)
    start = State(ready.centers, memory.masses * 2.0**shift, memory.n_unjudged)
    state = _step(ready, start, memory.n_steps, settings)
    exact = in_callers_units(ready, state.centers)
    if centers.dtype == np.float64:  # in the batch's units, a far centre may have been clamped
        exact = np.where((state.masses == start.masses)[:, None], before, exact)
    is_single = X.is_single and centers.dtype == np.float32
    return _after_step(ready, exact, is_single, state, memory.n_steps + 1, settings)


def _step(ready: Prepared, state: State, n_steps: int, settings: Settings) -> State:
    rng = settings.rng(MOVING, n_steps)
    return mini_batch.step(ready.engine, state, settings.ratio, rng)[0]


def _after_step(
    ready: Prepared, exact: Array, is_single: bool, state: State, n_steps: int, settings: Settings
) -> Outcome:
    centers, memory = export_state(ready, exact, is_single, state, n_steps, settings)
    if not settings.compute_labels:
        return Outcome(centers, memory, None, None)
    data, xp = ready.engine.data, ready.engine.data.xp
    rounded = xp.astype(state.centers, xp.float32) if is_single else state.centers
    labels, costs = ready.engine.assign(rounded)
    inertia = ready.restore_total(float(total(data, costs)))
    return Outcome(centers, memory, ready.export_rows(labels), inertia)
