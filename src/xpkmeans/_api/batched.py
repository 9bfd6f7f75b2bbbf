"""`kmeans_batched`."""

import threading
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from .._algorithm.footprint import assign_bytes
from .._algorithm.lockstep import fit_together
from .._algorithm.monitor import Callback, Monitor
from .._algorithm.restarts import Outcome, fit, outcome_of
from .._boundary.problems import Batch, as_batch, naming, prepare_stack
from .._calls.fitting import Request, check_request, demand_of, prepare_fit, too_few_rows
from .._input.arrays import shaped
from .._input.budget import Demand
from .._input.dataset import Prepared
from .._input.placement import Placement
from .._input.transfer import like
from .._input.warnings import warn
from .._ops.namespace import Array
from .kmeans import DEFAULT_TOL
from .result import BatchedKMeansResult
from .scheduling import Part, Work, run_batch


def kmeans_batched(
    X: Any,
    k: int,
    *,
    init: Any = "auto",
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = DEFAULT_TOL,
    refine: Literal["auto"] | bool = "auto",
    sample_weight: Any = None,
    metric: Literal["euclidean", "cosine"] = "euclidean",
    on_empty: Literal["farthest", "split"] = "farthest",
    device: str = "auto",
    engine: Literal["auto", "portable"] = "auto",
    memory_limit: int | None = None,
    random_state: int | np.random.Generator | np.random.RandomState | None = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> BatchedKMeansResult:
    """Cluster b independent problems of one shape, each as `kmeans` would.

    Parameters
    ----------
    X : (b, n, d) dense array of any library, or nested list
    k : int, from 1 to n
    init : str or (b, k, d) centres
    sample_weight : (b, n) weights of at least 0
    random_state : int, Generator, RandomState or None
        With an integer s, problem p runs as `kmeans(X[p], k, random_state=s + p)` does.
    callback : callable
        Receives an `Iteration` with its `problem`, on the calling thread. Returning True ends that
        problem's fit.
    progress : bool
        Show a bar of finished problems.
    n_init, max_iter, tol, refine, metric, on_empty, device, engine, memory_limit : as for `kmeans`

    Returns
    -------
    BatchedKMeansResult
        It unpacks as `centers, labels, distortion`, each with an entry for every problem.
    """
    X = as_batch("X", X)
    request = check_request(
        tuple(X.shape),
        k,
        init=init,
        n_init=n_init,
        max_iter=max_iter,
        tol=tol,
        refine=refine,
        metric=metric,
        on_empty=on_empty,
        memory_limit=memory_limit,
        random_state=random_state,
        callback=callback,
        progress=progress,
    )
    if sample_weight is not None:
        meaning = "a weight for each row of each problem"
        sample_weight = shaped("sample_weight", sample_weight, tuple(X.shape[:2]), meaning)
    batch, k = Batch(X, sample_weight, None if request.init_name else request.init), request.plan.k
    jobs = partial(_fit_alone, batch, request), partial(_fit_stack, batch, request)
    # A callback belongs on the caller's thread, and a share of the limit would vary with the cores.
    may_overlap = request.callback is None and request.memory_limit is None
    work = Work(batch, k, *jobs, may_overlap, request.progress)
    ((centers, labels, counts), notes), place = run_batch(work, request.passes, device, engine)

    if short := [p for p, note in enumerate(notes) if note.n_empty]:
        others = f" (likewise in {len(short) - 1} more)" if short[1:] else ""
        warn(f"in problem {short[0]}{others}, {too_few_rows(k, notes[short[0]].n_empty)}")
    return BatchedKMeansResult(
        centers=centers,
        labels=labels,
        counts=counts,
        inertia=np.array([note.inertia for note in notes]),
        distortion=tuple(note.distortion for note in notes),
        n_iter=np.array([len(note.distortion) for note in notes]),
        converged=np.array([note.converged for note in notes]),
        n_relocated=np.array([note.n_relocated for note in notes]),
        device=place,
        engine=notes[0].engine,
    )


class _Note(NamedTuple):
    """A problem's figures, in the caller's units."""

    inertia: float
    distortion: Array
    converged: bool
    n_relocated: int
    n_empty: int
    engine: str


def _fit_alone(
    batch: Batch,
    request: Request,
    placement: Placement,
    problem: int,
    cancelled: threading.Event | None,
) -> Part:
    X, weights, centers = batch.problem(problem)
    request = replace(request, init=request.init_name or centers)
    with naming(problem):
        ready = prepare_fit(placement, X, weights, request)
    plan = replace(request.plan, seed=request.plan.seed + problem)
    monitor = _monitor(request, ready, problem, cancelled)
    search = fit(ready.engine, request.init_name or ready.centers, plan, monitor)
    ready.engine.reset()  # makes room for the labels
    return _export([outcome_of(search)], [ready])


def _fit_stack(
    batch: Batch, request: Request, stack_site: Placement, placement: Placement, problems: range
) -> Part | None:
    count, (_, n, d), plan = len(problems), batch.X.shape, request.plan
    # One problem may be at work alone, while each start's outcomes are held for all of them.
    own_bytes = demand_of(*batch.problem(0)[:2], request).own_bytes
    own_bytes += count * (plan.n_init + 1) * assign_bytes(n, d, plan.k)
    stack = prepare_stack(
        batch.part(problems),
        stack_site,
        Demand(count * plan.k, own_bytes, request.memory_limit),
        is_spherical=request.is_spherical,
        centers_name="init",
    )
    if stack is None:
        return None
    units = [stack.units(index) for index in range(count)]
    outcomes = fit_together(
        stack.ready.engine,
        partial(stack.alone, placement.make_engine),
        request.init_name or stack.ready.centers,
        replace(plan, seed=plan.seed + problems.start),
        [_monitor(request, ready, p) for ready, p in zip(units, problems, strict=True)],
    )
    return _export(outcomes, units)


def _monitor(
    request: Request, ready: Prepared, problem: int, cancelled: threading.Event | None = None
) -> Monitor:
    exports = ready.export_centers, ready.restore_total
    return Monitor(request.callback, False, *exports, problem=problem, cancelled=cancelled)


def _export(outcomes: list[Outcome], units: list[Prepared]) -> Part:
    """`units` differ only in their weights."""
    ready, data = units[0], units[0].engine.data
    rows = [(one.centers, data.join(one.labels), one.counts) for one in outcomes]
    centers, labels, counts = (_stack(data.xp, arrays) for arrays in zip(*rows, strict=True))
    notes = [
        _Note(
            own.restore_total(one.inertia),
            np.array([own.restore_total(total) for total in one.distortion]),
            one.converged,
            one.n_relocated,
            one.n_empty,
            ready.engine.name,
        )
        for one, own in zip(outcomes, units, strict=True)
    ]
    model = ready.X.model
    return Part((ready.export_centers(centers), like(labels, model), like(counts, model)), notes)


def _stack(xp: Any, arrays: tuple[Array, ...]) -> Array:
    # Unlike `stack`, this makes no call for each array.
    joined = xp.concat(arrays) if arrays[1:] else arrays[0]
    return xp.reshape(joined, (len(arrays), *arrays[0].shape))
