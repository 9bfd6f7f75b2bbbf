"""`kmeans` and `assign`."""

from typing import Any, Literal

import numpy as np

from ._algorithm.empty import REPAIRS
from ._algorithm.fit import Plan, count_rows, fit
from ._algorithm.lloyd import Rules
from ._algorithm.monitor import Callback, Monitor
from ._algorithm.seeding import SEEDINGS
from ._boundary import options
from ._boundary.arrays import as_matrix, shaped
from ._boundary.notice import warn
from ._boundary.placement import EngineFactory, run_placed
from ._boundary.prepare import is_single, prepare
from ._boundary.transfer import like, location
from ._namespace import Array
from ._result import KMeansResult

DEFAULT_TOL = 2e-5
"""The largest to end within 0.2% of scikit-learn's default inertia (benchmarks/cpu_tol.py)."""
_TYPICAL_ITERATIONS = 25


def kmeans(
    X: Any,
    k: int,
    *,
    init: Any = "auto",
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = DEFAULT_TOL,
    refine: Literal["auto"] | bool = "auto",
    sample_weight: Any = None,
    on_empty: Literal["farthest", "split"] = "farthest",
    device: str = "auto",
    engine: Literal["auto", "portable"] = "auto",
    random_state: int | np.random.Generator | np.random.RandomState | None = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> KMeansResult:
    """Cluster the rows of `X` into `k` clusters.

    Parameters
    ----------
    X : (n, d) array of any library, data frame or nested list
    k : int, from 1 to n
    init : str or (k, d) centres
        "auto", "k-means++", "k-means||", "random", "nearest-mean" or "farthest-mean".
    n_init : int
        Random starts to try. The one of lowest inertia wins.
    max_iter : int
        The most iterations of one Lloyd run.
    tol : float
        Stop when the distortion falls by less than this share of itself. A run also stops when no
        label changes, which is the only rule at 0.
    refine : "auto" or bool
        False is plain Lloyd. "auto" repairs clear local minima if `init` is "auto". True searches
        deeply for the optimum.
    sample_weight : (n,) weights of at least 0
    on_empty : "farthest" or "split"
        An empty cluster takes the row farthest from its centre, or half of the worst cluster.
    device : "auto", "cpu", "cuda" or "cuda:N"
        "auto" leaves device arrays where they are, and moves host arrays to a GPU when that pays.
    engine : "auto" or "portable"
        "portable" uses array API operations alone.
    random_state : int, Generator, RandomState or None
    callback : callable
        Receives an `Iteration` after each one. Returning True ends the fit.
    progress : bool
        Show a progress bar.

    Returns
    -------
    KMeansResult
        It unpacks as `centers, labels, distortion`. Arrays have the type and device of `X`.
    """
    X = as_matrix("X", X)
    n, d = X.shape
    k = options.integer("k", k, n, "the number of rows in X")
    given = None
    if isinstance(init, str) or init is None or callable(init):
        options.choice("init", init, SEEDINGS, f", or an array of shape ({k}, {d})")
    else:
        given = shaped("init", init, (k, d), "a row for each cluster, with the columns of X")
    if sample_weight is not None:
        sample_weight = shaped("sample_weight", sample_weight, (n,), "a weight for each row of X")
    n_init = options.integer("n_init", n_init)
    rules = Rules(
        options.integer("max_iter", max_iter),
        options.tolerance(tol),
        options.choice("on_empty", on_empty, REPAIRS),
    )
    seed = options.seed(0 if given is not None and random_state is None else random_state)
    plan = Plan(k, n_init, seed, options.refinement(refine), rules)
    progress = options.flag("progress", progress)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of one argument or None, not {callback!r}")

    def job(rows: Array, make_engine: EngineFactory) -> KMeansResult:
        ready = prepare(
            rows,
            make_engine,
            is_single(X),
            weights=sample_weight,
            centers=given,
            centers_name="init",
        )

        def export(centers: Array) -> Array:
            return like(ready.restore_centers(centers), X)

        with Monitor(callback, progress, export, ready.restore_total) as monitor:
            start = init if given is None else ready.centers
            search = fit(ready.engine, start, plan, monitor)
        best = search.best
        if best.n_empty:
            warn(
                f"X has only {k - best.n_empty} distinct rows of positive weight, "
                f"so {best.n_empty} of the k={k} clusters are empty; lower k"
            )
        return KMeansResult(
            centers=export(best.centers),
            labels=like(best.labels, X),
            counts=like(count_rows(search), X),
            inertia=ready.restore_total(best.inertia),
            distortion=np.array([ready.restore_total(total) for total in search.distortion]),
            n_iter=len(search.distortion),
            converged=best.converged,
            n_relocated=search.n_relocated,
            device=location(rows),
            engine=ready.engine.name,
        )

    passes = n_init * min(rules.max_iter, _TYPICAL_ITERATIONS)
    return run_placed(job, X, k, passes, device, engine)


def assign(
    X: Any,
    centers: Any,
    *,
    device: str = "auto",
    engine: Literal["auto", "portable"] = "auto",
    check_finite: bool = True,
) -> tuple[Array, Array]:
    """Find the nearest of `centers` for each row of `X`.

    Parameters
    ----------
    X : (n, d) array of any library, data frame or nested list
    centers : (k, d) array, on any device
    device, engine : as for `kmeans`
    check_finite : bool
        With False, NaN and infinity are not looked for, and the CUDA engine queues its work
        without waiting for the GPU. A row that is not finite then gets an arbitrary label.

    Returns
    -------
    labels : (n,) int32, the lowest index on a tie
    costs : (n,) squared distances to those centres
    """
    X, centers = as_matrix("X", X), as_matrix("centers", centers)
    k = centers.shape[0]
    centers = shaped("centers", centers, (k, X.shape[1]), "the columns of X")
    check_finite = options.flag("check_finite", check_finite)

    def job(rows: Array, make_engine: EngineFactory) -> tuple[Array, Array]:
        with np.errstate(all=None if check_finite else "ignore"):
            ready = prepare(
                rows, make_engine, is_single(X), centers=centers, check_finite=check_finite
            )
            labels = ready.engine.nearest(ready.centers)
            costs = ready.restore_costs(ready.engine.costs(ready.centers, labels))
        return like(labels, X), like(costs, X)

    return run_placed(job, X, k, 1, device, engine)
