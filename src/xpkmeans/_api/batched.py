"""`kmeans_batched`."""

import threading
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from .._algorithm.footprint import assign_bytes, fit_bytes
from .._algorithm.monitor import Callback, Monitor
from .._algorithm.restarts import Fit, fit
from .._input.arrays import as_real_array, shaped
from .._input.dataset import Dataset
from .._input.placement import Placement
from .._input.stacks import Batch, as_batch, engine_of, naming, open_stack
from .._input.transfer import like
from .._ops.namespace import Array, joined, namespace
from .._ops.warnings import warn
from . import options
from .kmeans import (
    Request,
    check_request,
    open_for_fit,
    too_few_rows,
    warn_of_zero_rows,
)
from .result import BatchedKMeansResult
from .scheduling import Part, Work, run_batch


@options.eager
def kmeans_batched(
    X: Any,
    k: int,
    *,
    init: Any = "auto",
    n_init: int = 1,
    max_iter: int = 300,
    tol: Literal["auto"] | float = "auto",
    refine: Literal["auto"] | bool = "auto",
    sample_weight: Any = None,
    metric: Literal["euclidean", "cosine"] = "euclidean",
    on_empty: Literal["farthest", "split"] = "farthest",
    device: str = "auto",
    engine: Literal["auto", "portable"] = "auto",
    memory_limit: int | None = None,
    n_threads: int | None = None,
    random_state: int | np.random.Generator | np.random.RandomState | None = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> BatchedKMeansResult:
    """Cluster b independent problems of one shape, each as `kmeans` would.

    Parameters
    ----------
    X : (b, n, d) dense array of any library, or nested list
    k : int, from 1 to n
    init : str, or (b, k, d) centres, or (k, d) centres for all problems
    sample_weight : (b, n) weights of at least 0
    random_state : int, Generator, RandomState or None
        With an integer s, problem p runs as `kmeans(X[p], k, random_state=s + p)` does.
    callback : callable
        Receives an `Iteration` with its `problem`, on the calling thread. Returning True ends that
        problem's fit.
    progress : bool
        Show a bar of finished problems.
    n_init, max_iter, tol, refine, metric, on_empty : as for `kmeans`
    device, engine, memory_limit, n_threads : as for `kmeans`

    Returns
    -------
    BatchedKMeansResult
        It unpacks as `centers, labels, distortion`, each with an entry for every problem.

    Examples
    --------
    >>> kmeans_batched([[[0], [2]], [[10], [16]]], 1).inertia
    array([ 2., 18.])
    """
    X = as_batch("X", X)
    if not (isinstance(init, str) or init is None or callable(init)):
        init = as_real_array("init", init)
        if init.ndim == 2:
            init = namespace(init).broadcast_to(init, (X.shape[0], *init.shape))
    request = check_request(
        tuple(X.shape), k, init, n_init, max_iter, tol, refine, metric, on_empty, random_state,
        callback, progress,
    )  # fmt: skip
    resources = options.resources(device, engine, memory_limit, n_threads)
    if sample_weight is not None:
        meaning = "a weight for each row of each problem"
        sample_weight = shaped("sample_weight", sample_weight, tuple(X.shape[:2]), meaning)
    batch, k = Batch(X, sample_weight, request.starts), request.options.k
    jobs = partial(_fit_alone, batch, request), partial(_fit_stack, batch, request)
    # A callback belongs on the caller's thread, and a share of the limit would vary with the cores.
    may_overlap = request.callback is None and resources.memory_limit is None
    work = Work(batch, k, *jobs, may_overlap, request.progress)
    ((centers, labels, counts), notes), place = run_batch(work, request.passes, resources)

    warn_of_zero_rows(sum(note.n_zero_rows for note in notes))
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
        engine=notes[-1].engine,
        metric=request.metric.name,
        inertias=np.array([note.inertias for note in notes]),
    )


class _Note(NamedTuple):
    """A problem's figures, in the caller's units."""

    inertia: float
    inertias: Array
    distortion: Array
    converged: bool
    n_relocated: int
    n_empty: int
    engine: str
    n_zero_rows: int
    """A stack counts them all at its first problem."""


def _fit_alone(
    batch: Batch,
    request: Request,
    placement: Placement,
    problem: int,
    cancelled: threading.Event | None,
) -> Part:
    X, weights, starts = batch.problem(problem)
    with naming(problem):
        dataset = open_for_fit(X, weights, request._replace(starts=starts), placement)
    exports = dataset.export_centers, dataset.export_total
    monitor = Monitor(*exports, request.callback, problem=problem, cancelled=cancelled)
    own = request.options._replace(seed=request.options.seed + problem)
    fits = fit(dataset.engine, dataset.centers, own, [monitor])
    with naming(problem):
        return _export(fits, dataset)


def _fit_stack(
    batch: Batch, request: Request, placement: Placement, problems: range
) -> Part | None:
    (_, n, d), k = batch.X.shape, request.options.k
    if request.options.head_start(n, d, None):  # it leaves too few passes to share
        return None
    # One problem may be at work alone, while each start's fits are held for all of them.
    own_bytes = fit_bytes(
        n, d, request.options, batch.weights is not None, batch.outline().is_single
    )
    own_bytes += len(problems) * (request.options.n_init + 1) * assign_bytes(n, d, k)
    part = batch.part(problems)
    stack = open_stack(part, placement, request.metric, k, own_bytes, centers_name="init")
    if stack is None:
        return None
    monitors = [
        Monitor(
            stack.export_centers,
            partial(stack.export_total, problem=index),
            request.callback,
            problem=p,
        )
        for index, p in enumerate(problems)
    ]
    own = request.options._replace(seed=request.options.seed + problems.start)
    return _export(
        fit(stack.engine, stack.centers, own, monitors, partial(engine_of, stack, placement)), stack
    )


def _export(fits: list[Fit], dataset: Dataset) -> Part:
    data, model = dataset.data, dataset.X.model
    rows = [(one.centers, data.join(one.labels), one.counts) for one in fits]
    centers, labels, counts = (_stack(data.xp, arrays) for arrays in zip(*rows, strict=True))
    notes = [
        _Note(
            dataset.export_total(one.inertia, p),
            dataset.export_inertias(one.inertias, p),
            np.array([dataset.export_total(total, p) for total in one.distortion]),
            one.converged,
            one.n_relocated,
            one.n_empty,
            dataset.engine.name,
            0 if p else dataset.n_zero_rows,
        )
        for p, one in enumerate(fits)
    ]
    return Part((dataset.export_centers(centers), like(labels, model), like(counts, model)), notes)


def _stack(xp: Any, arrays: tuple[Array, ...]) -> Array:
    # Unlike `stack`, this makes no call for each array.
    return xp.reshape(joined(arrays), (len(arrays), *arrays[0].shape))
