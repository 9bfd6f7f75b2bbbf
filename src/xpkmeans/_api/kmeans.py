"""`kmeans`."""

from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from .._algorithm.empty import REPAIRS
from .._algorithm.footprint import fit_bytes
from .._algorithm.lloyd import DEFAULT_TOL, Rules
from .._algorithm.monitor import Callback, Monitor
from .._algorithm.restarts import Fit, FitOptions, count_starts, fit
from .._algorithm.seeding import SEEDINGS
from .._input.arrays import as_matrix, check_shape, not_finite, shaped
from .._input.dataset import Dataset, open_dataset
from .._input.placement import Placement, Resources, run_placed
from .._input.source import Source, as_source, as_weights
from .._input.transfer import like
from .._ops.data import EUCLIDEAN, Metric
from .._ops.namespace import Array, to_host
from .._ops.warnings import warn
from . import options
from .result import KMeansResult

_TYPICAL_ITERATIONS = 25


@options.eager
def kmeans(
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
    min_size: Any = None,
    max_size: Any = None,
    fixed: Any = None,
    on_empty: Literal["farthest", "split"] = "farthest",
    device: str = "auto",
    engine: Literal["auto", "portable"] = "auto",
    memory_limit: int | None = None,
    n_threads: int | None = None,
    random_state: int | np.random.Generator | np.random.RandomState | None = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> KMeansResult:
    """Cluster the rows of `X` into `k` clusters.

    Parameters
    ----------
    X : (n, d) array of any library, data frame or nested list
        It may be sparse, on disk (a memory map, Zarr or HDF5), or a Dask array.
    k : int, from 1 to n
    init : str or (k, d) centres
        "auto", "k-means++", "k-means||", "random", "nearest-mean" or "farthest-mean".
    n_init : int
        Random starts to try. The one of lowest inertia wins.
    max_iter : int
        The most iterations of one Lloyd run.
    tol : "auto" or float
        Stop when the distortion falls by less than this share of itself. A run also stops when no
        label changes, which is the only rule at 0. "auto" is 2e-5, and looser where a large job has
        already converged on samples or among nearby centres.
    refine : "auto" or bool
        False is plain Lloyd. "auto" repairs clear local minima if `init` is "auto". True searches
        deeply for the optimum.
    sample_weight : (n,) weights of at least 0
    metric : "euclidean" or "cosine"
        "cosine" clusters the rows' directions: centres have unit length, and a cost is 1 - cosine.
    min_size, max_size : int, k ints, or None
        The fewest and the most rows in each cluster. The labels are then the best that keep to
        these limits, and so not always the nearest centres.
    fixed : (m, d) centres, or None
        The first m of the k centres. They never move, and may end with no rows.
    on_empty : "farthest" or "split"
        An empty cluster takes the row farthest from its centre, or half of the worst cluster.
    device : "auto", "cpu", "cuda" or "cuda:N"
        "auto" leaves device arrays where they are, and moves host arrays to a faster GPU.
    engine : "auto" or "portable"
        "portable" uses array API operations alone.
    memory_limit : int or None
        Bytes of working memory, X and the result aside. To stay within it, X is taken in chunks.
    n_threads : int or None
        The most CPU threads. By default, the cores that the process may use.
    random_state : int, Generator, RandomState or None
    callback : callable
        Receives an `Iteration` after each one. Returning True ends the fit.
    progress : bool
        Show a progress bar.

    Returns
    -------
    KMeansResult
        It unpacks as `centers, labels, distortion`. Arrays have the type and device of `X`.

    Examples
    --------
    >>> centers, labels, distortion = kmeans([[0], [2], [10], [12]], 2, random_state=0)
    >>> centers[labels].ravel()
    array([ 1.,  1., 11., 11.])
    """
    X = as_source(X)
    request = check_request(
        X.shape, k, init, n_init, max_iter, tol, refine, metric, on_empty, random_state,
        callback, progress, min_size, max_size, fixed,
    )  # fmt: skip
    weights = None if sample_weight is None else as_weights(sample_weight, X)
    return run_fit(X, weights, request, options.resources(device, engine, memory_limit, n_threads))


class Request(NamedTuple):
    """The arguments that say what fit is wanted, checked."""

    options: FitOptions
    starts: Array | None
    """The given starts, one after another. With a seeding, any fixed centres."""
    metric: Metric
    callback: Callback | None
    progress: bool

    @property
    def passes(self) -> int:
        """About how many passes over X it will take."""
        return self.options.n_init * min(self.options.rules.max_iter, _TYPICAL_ITERATIONS)


def check_request(
    shape: tuple[int, ...],
    k: Any,
    init: Any,
    n_init: Any,
    max_iter: Any,
    tol: Any,
    refine: Any,
    metric: Any,
    on_empty: Any,
    random_state: Any,
    callback: Any,
    progress: Any,
    min_size: Any = None,
    max_size: Any = None,
    fixed: Any = None,
) -> Request:
    """`shape` is that of X. Any leading axes are expected of `init` too."""
    *batch, n, d = shape
    k = options.integer("k", k, n, "the number of rows in X")
    if fixed is None or not (fixed := _check_fixed(fixed, k, d)).shape[0]:
        (seeding, starts), n_fixed = check_init(init, (*batch, k, d)), 0
    else:
        (seeding, starts), n_fixed = check_init(init, (k, d)), fixed.shape[0]
        starts = fixed if starts is None else with_fixed(fixed, starts, k)
    n_init = options.integer("n_init", n_init)
    is_tol_auto = isinstance(tol, str) and tol == "auto"
    rules = Rules(
        options.integer("max_iter", max_iter),
        DEFAULT_TOL if is_tol_auto else options.tolerance(tol),
        options.choice("on_empty", on_empty, REPAIRS),
        n_fixed=n_fixed,
    )
    seed = options.seed(0 if seeding is None and random_state is None else random_state)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of one argument or None, not {callback!r}")
    n_init = count_starts(seeding, n_init) if seeding else 1
    limits = options.limits(min_size, max_size, n, k)
    return Request(
        FitOptions(
            k, seeding, n_init, seed, options.refinement(refine), rules, is_tol_auto, limits
        ),
        starts,
        options.metric(metric),
        callback,
        options.flag("progress", progress),
    )


def check_init(init: Any, shape: tuple[int, ...]) -> tuple[str | None, Array | None]:
    """The name of a seeding, or else centres of that shape."""
    if isinstance(init, str) or init is None or callable(init):
        return options.choice("init", init, SEEDINGS, f", or an array of shape {shape}"), None
    return None, check_starts(init, shape)


def check_starts(init: Any, shape: tuple[int, ...]) -> Array:
    return shaped("init", init, shape, "a row for each cluster, with the columns of X")


def _check_fixed(fixed: Any, k: int, d: int) -> Array:
    fixed = to_host(as_matrix("fixed", fixed, may_be_empty=True))
    check_shape(
        "fixed", fixed, (len(fixed), d), "a row for each fixed centre, with the columns of X"
    )
    if len(fixed) > k:
        raise ValueError(f"fixed has {len(fixed)} centres, but k is {k}; k counts them too")
    if not np.isfinite(fixed).all():
        raise not_finite("fixed", fixed)
    return fixed


def with_fixed(fixed: Array, starts: Array, k: int) -> Array:
    """The starts, of k centres each, with their first centres replaced."""
    starts = to_host(starts).astype(np.float64).reshape(-1, k, fixed.shape[1])
    starts[:, : len(fixed)] = fixed
    return starts.reshape(-1, fixed.shape[1])


def run_fit(
    X: Source, weights: Array | None, request: Request, resources: Resources
) -> KMeansResult:
    job = partial(_fit, X, weights, request)
    return run_placed(job, X, request.options.k, request.passes, resources)


def open_for_fit(
    X: Source, weights: Array | None, request: Request, placement: Placement, more_bytes: int = 0
) -> Dataset:
    wanted = request.options
    own_bytes = fit_bytes(*X.shape, wanted, weights is not None, X.is_single, X.n_stored)
    if (n_fixed := wanted.rules.n_fixed) and X.is_single and request.metric == EUCLIDEAN:
        assert request.starts is not None
        if np.abs(request.starts[:n_fixed].astype(float)).max() > np.finfo(np.float32).max:
            raise ValueError("fixed is beyond the range of float32 centres; pass X as float64")
    return open_dataset(
        X, placement, request.metric, wanted.k, own_bytes + more_bytes,
        weights=weights, centers=request.starts, centers_name="fixed" if n_fixed else "init",
    )  # fmt: skip


def _fit(X: Source, weights: Array | None, request: Request, placement: Placement) -> KMeansResult:
    dataset = open_for_fit(X, weights, request, placement)
    result = as_result(fit_dataset(dataset, request), dataset)
    warn_of_zero_rows(dataset.n_zero_rows)
    if show_result := getattr(request.callback, "show_result", None):
        show_result(result)
    return result


def fit_dataset(dataset: Dataset, request: Request, seeds: Array | None = None) -> Fit:
    """`seeds` are the first of its seeding, in the engine's units."""
    exports, starts = (dataset.export_centers, dataset.export_total), dataset.centers
    with Monitor(*exports, request.callback, request.progress) as monitor:
        return fit(dataset.engine, starts if seeds is None else seeds, request.options, [monitor])[
            0
        ]


def as_result(best: Fit, dataset: Dataset) -> KMeansResult:
    result = KMeansResult(
        centers=dataset.export_centers(best.centers),
        labels=dataset.export_rows(best.labels),
        counts=like(best.counts, dataset.X.model),
        inertia=dataset.export_total(best.inertia),
        distortion=np.array([dataset.export_total(total) for total in best.distortion]),
        n_iter=len(best.distortion),
        converged=best.converged,
        n_relocated=best.n_relocated,
        device=dataset.placement.device,
        engine=dataset.engine.name,
        metric=dataset.data.metric.name,
        columns=dataset.X.columns,
        inertias=dataset.export_inertias(best.inertias),
        is_limited=best.is_limited,
    )
    if best.n_empty and not best.is_limited:
        warn(too_few_rows(best.centers.shape[0], best.n_empty))
    return result


def too_few_rows(k: int, n_empty: int) -> str:
    return (
        f"X has only {k - n_empty} distinct rows of positive weight, "
        f"so {n_empty} of the k={k} clusters are empty; lower k"
    )


def warn_of_zero_rows(count: int) -> None:
    if count:
        warn(
            f"X is zero in {count} of its rows, which under metric='cosine' take label 0, cost 1 "
            "and move no centre; drop them, or give them a sample_weight of 0"
        )
