"""`kmeans` and `assign`."""

from functools import partial
from typing import Any, Literal

import numpy as np

from .._algorithm.monitor import Callback
from .._calls.batched_assigning import assign_batched
from .._calls.fitting import check_request, fit_on
from .._input.arrays import as_matrix, as_real_array, check_shape
from .._input.placement import run_placed
from .._input.source import as_source, as_weights
from .._ops.namespace import Array
from . import options
from .assign import assign_on
from .result import KMeansResult

DEFAULT_TOL = 2e-5
"""The largest to end within 0.2% of scikit-learn's default inertia (benchmarks/cpu_tol.py)."""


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
    metric: Literal["euclidean", "cosine"] = "euclidean",
    on_empty: Literal["farthest", "split"] = "farthest",
    device: str = "auto",
    engine: Literal["auto", "portable"] = "auto",
    memory_limit: int | None = None,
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
    tol : float
        Stop when the distortion falls by less than this share of itself. A run also stops when no
        label changes, which is the only rule at 0.
    refine : "auto" or bool
        False is plain Lloyd. "auto" repairs clear local minima if `init` is "auto". True searches
        deeply for the optimum.
    sample_weight : (n,) weights of at least 0
    metric : "euclidean" or "cosine"
        "cosine" clusters the rows' directions: centres have unit length, and a cost is 1 - cosine.
    on_empty : "farthest" or "split"
        An empty cluster takes the row farthest from its centre, or half of the worst cluster.
    device : "auto", "cpu", "cuda" or "cuda:N"
        "auto" leaves device arrays where they are, and moves host arrays to a GPU when that pays.
    engine : "auto" or "portable"
        "portable" uses array API operations alone.
    memory_limit : int or None
        Bytes of working memory, X and the result aside. To stay within it, X is taken in chunks.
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
    X = as_source(X)
    request = check_request(
        X.shape,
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
    weights = None if sample_weight is None else as_weights(sample_weight, X)
    job = partial(fit_on, X=X, weights=weights, request=request)
    return run_placed(job, X, request.plan.k, request.passes, device, engine)


def assign(
    X: Any,
    centers: Any,
    *,
    metric: Literal["euclidean", "cosine"] = "euclidean",
    device: str = "auto",
    engine: Literal["auto", "portable"] = "auto",
    memory_limit: int | None = None,
    check_finite: bool = True,
) -> tuple[Array, Array]:
    """Find the nearest of `centers` for each row of `X`.

    Parameters
    ----------
    X : (n, d) array of any library, data frame or nested list
    centers : (k, d) array, on any device
        With (b, k, d) centres, X is a batch of shape (b, n, d), and the results are (b, n).
    metric, device, engine, memory_limit : as for `kmeans`
    check_finite : bool
        With False, NaN and infinity are not looked for, and the CUDA engine queues its work
        without waiting for the GPU. A row that is not finite then gets an arbitrary label.

    Returns
    -------
    labels : (n,) int32, the lowest index on a tie
    costs : (n,) squared distances to those centres, or 1 - cosine
    """
    checked: dict[str, Any] = {
        "is_spherical": options.is_cosine(metric),
        "memory_limit": options.memory_limit(memory_limit),
        "check_finite": options.flag("check_finite", check_finite),
    }
    centers = as_real_array("centers", centers)
    if centers.ndim == 3:
        return assign_batched(X, centers, device, engine, **checked)
    X, centers = as_source(X), as_matrix("centers", centers)
    k = centers.shape[0]
    check_shape("centers", centers, (k, X.shape[1]), "the columns of X")
    job = partial(assign_on, X=X, centers=centers, **checked)
    return run_placed(job, X, k, 1, device, engine)
