"""How the CPU peers are loaded and called. Import `faiss` from here, for its best BLAS kernel."""

import importlib
import logging
import os
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any
from unittest import mock

from sklearn.cluster import KMeans

import xpkmeans

from .harness import ITERATIONS, Array, Run, blas_kernels, lloyd_options

# For the kernel that NumPy's OpenBLAS has chosen, the best one that faiss's OpenBLAS can be given.
_FAISS_KERNELS = {
    **dict.fromkeys(("SkylakeX", "Cooperlake", "SapphireRapids"), "SkylakeX"),
    **dict.fromkeys(("Haswell", "Zen"), "Haswell"),
}


def _import_faiss() -> ModuleType:
    """faiss ships an old OpenBLAS, which falls back to SSE on processors that it does not know."""
    kernel = _FAISS_KERNELS.get(blas_kernels().get("numpy"))
    with mock.patch.dict(os.environ, {"OPENBLAS_CORETYPE": kernel} if kernel else {}):
        return importlib.import_module("faiss")


faiss = _import_faiss()


def intel_kmeans() -> type:
    """The `KMeans` of Intel's extension, which exists only on x86 and logs every call."""
    logging.disable(logging.INFO)
    return importlib.import_module("sklearnex.cluster").KMeans


def faiss_model(
    X: Array, k: int, iterations: int = ITERATIONS, kind: type = faiss.Kmeans, **options: Any
) -> Any:
    """An untrained model that will use every row of X. By default faiss takes a sample."""
    every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
    return kind(X.shape[1], k, niter=iterations, **every_row, **options)


def faiss_centers(X: Array, start: Array, **options: Any) -> Array:
    model = faiss_model(X, len(start), **options)
    model.train(X, init_centroids=start)
    return model.centroids


def faiss_labelling(X: Array, centers: Array) -> Callable[[], object]:
    index = faiss.IndexFlatL2(X.shape[1])
    index.add(centers)
    return partial(index.search, X, 1)


def with_centers(kind: type, centers: Array) -> Any:
    """A fitted estimator that has these centres."""
    model = kind(len(centers), init=centers, n_init=1).fit(centers)
    model.cluster_centers_ = centers  # scikit-learn's fit rounds them
    return model


def time_labelling(run: Run, X: Array, centers: Array, **timing: float) -> list[float]:
    """The seconds of `assign`, of our `predict`, of scikit-learn's, and of faiss."""
    calls = [partial(xpkmeans.assign, X, centers)]
    calls += (partial(with_centers(kind, centers).predict, X) for kind in (xpkmeans.KMeans, KMeans))
    calls.append(faiss_labelling(X, centers))
    return [run.time(call, runs=2, **timing).best for call in calls]  # the first run may compile


def compare_iterations(
    run: Run, X: Array, start: Array, budget: float, show: Callable[[float], str]
) -> tuple[str, str, float]:
    """Our time and scikit-learn's, each with its iterations, and our speed-up per iteration."""
    k, options = len(start), lloyd_options(start)
    ours = run.time(partial(xpkmeans.kmeans, X, k, **options), budget=budget)
    theirs = run.time(partial(KMeans(k, **options).fit, X), budget=budget)
    our_count, their_count = ours.outcome.n_iter, theirs.outcome.n_iter_
    ratio = theirs.best / their_count / (ours.best / our_count)
    return f"{show(ours.best)} ({our_count})", f"{show(theirs.best)} ({their_count})", ratio
