"""One fit, from checked arguments to the caller's result."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._algorithm.empty import REPAIRS
from .._algorithm.footprint import fit_bytes
from .._algorithm.lloyd import Rules
from .._algorithm.monitor import Callback, Monitor
from .._algorithm.refinement.search import Search
from .._algorithm.restarts import Plan, fit, outcome_of
from .._algorithm.seeding import SEEDINGS
from .._api import options
from .._api.result import KMeansResult
from .._input.arrays import shaped
from .._input.budget import Demand
from .._input.dataset import Prepared, prepare
from .._input.placement import Placement
from .._input.source import Source
from .._input.transfer import like
from .._input.warnings import warn
from .._ops.namespace import Array

_TYPICAL_ITERATIONS = 25


@dataclass(frozen=True, slots=True)
class Request:
    """The options of `kmeans`, checked."""

    plan: Plan
    init: str | Array
    is_spherical: bool
    memory_limit: int | None
    callback: Callback | None
    progress: bool

    @property
    def init_name(self) -> str | None:
        return self.init if isinstance(self.init, str) else None

    @property
    def passes(self) -> int:
        return self.plan.n_init * min(self.plan.rules.max_iter, _TYPICAL_ITERATIONS)


def check_request(
    shape: tuple[int, ...],
    k: Any,
    *,
    init: Any,
    n_init: Any,
    max_iter: Any,
    tol: Any,
    refine: Any,
    metric: Any,
    on_empty: Any,
    memory_limit: Any,
    random_state: Any,
    callback: Any,
    progress: Any,
) -> Request:
    """`shape` is that of X. Any leading axes are expected of `init` too."""
    *batch, n, d = shape
    k = options.integer("k", k, n, "the number of rows in X")
    is_named = isinstance(init, str) or init is None or callable(init)
    if is_named:
        options.choice("init", init, SEEDINGS, f", or an array of shape {(*batch, k, d)}")
    else:
        init = shaped("init", init, (*batch, k, d), "a row for each cluster, with the columns of X")
    n_init = options.integer("n_init", n_init)
    rules = Rules(
        options.integer("max_iter", max_iter),
        options.tolerance(tol),
        options.choice("on_empty", on_empty, REPAIRS),
    )
    seed = options.seed(0 if not is_named and random_state is None else random_state)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of one argument or None, not {callback!r}")
    return Request(
        Plan(k, n_init, seed, options.refinement(refine), rules),
        init,
        options.is_cosine(metric),
        options.memory_limit(memory_limit),
        callback,
        options.flag("progress", progress),
    )


def fit_on(
    placement: Placement, *, X: Source, weights: Array | None, request: Request
) -> KMeansResult:
    ready = prepare_fit(placement, X, weights, request)
    watchers = request.callback, request.progress
    with Monitor(*watchers, ready.export_centers, ready.restore_total) as monitor:
        search = fit(ready.engine, request.init_name or ready.centers, request.plan, monitor)
    return as_result(search, ready, placement)


def demand_of(X: Source, weights: Array | None, request: Request) -> Demand:
    plan = request.plan
    own_bytes = fit_bytes(*X.shape, plan, request.init_name, weights is not None, X.n_stored)
    return Demand(plan.k, own_bytes, request.memory_limit)


def prepare_fit(
    placement: Placement, X: Source, weights: Array | None, request: Request
) -> Prepared:
    return prepare(
        X,
        placement,
        demand_of(X, weights, request),
        is_spherical=request.is_spherical,
        weights=weights,
        centers=None if request.init_name else request.init,
        centers_name="init",
    )


def as_result(search: Search, ready: Prepared, placement: Placement) -> KMeansResult:
    if search.best.n_empty:
        warn(too_few_rows(search.best.centers.shape[0], search.best.n_empty))
    ready.engine.reset()  # makes room for the labels
    outcome = outcome_of(search)
    return KMeansResult(
        centers=ready.export_centers(outcome.centers),
        labels=ready.export_rows(outcome.labels),
        counts=like(outcome.counts, ready.X.model),
        inertia=ready.restore_total(outcome.inertia),
        distortion=np.array([ready.restore_total(total) for total in outcome.distortion]),
        n_iter=len(outcome.distortion),
        converged=outcome.converged,
        n_relocated=outcome.n_relocated,
        device=placement.name,
        engine=ready.engine.name,
    )


def too_few_rows(k: int, n_empty: int) -> str:
    return (
        f"X has only {k - n_empty} distinct rows of positive weight, "
        f"so {n_empty} of the k={k} clusters are empty; lower k"
    )
