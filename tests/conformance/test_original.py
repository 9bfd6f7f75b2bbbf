"""Agreement with the MATLAB original, with scikit-learn and with the oracle."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import DATA, blobs


@pytest.mark.parametrize(
    "name",
    [
        "line",
        "wide",
        *(pytest.param(n, marks=pytest.mark.large) for n in ("demo", "uniform", "slow")),
    ],
)
def test_matlab_original(backend, name):
    with np.load(DATA / "kmeans_m_results.npz") as stored:
        X, centers, labels, distortion = (
            stored[f"{name}_{field}"] for field in ("X", "centers", "labels", "distortion")
        )
    result = backend.kmeans(X, len(centers), init="nearest-mean", max_iter=100, tol=0)
    assert_array_equal(result.labels, labels)
    assert result.n_iter == len(distortion)
    assert_allclose(result.centers, centers, rtol=0, atol=1e-9)
    assert_allclose(result.distortion, distortion, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("d", "k"), [(2, 7), (20, 12)])
def test_scikit_learn_lloyd(backend, d, k):
    from sklearn.cluster import KMeans

    X = blobs(backend.rows(2000), d, k, spread=0.5)
    peer = KMeans(k, init=X[:k], n_init=1, tol=0, algorithm="lloyd").fit(X)
    result = backend.kmeans(X, k, init=X[:k], tol=0)
    assert_array_equal(result.labels, peer.labels_)
    assert_allclose(result.centers, peer.cluster_centers_, atol=1e-12)
    assert result.inertia == pytest.approx(peer.inertia_, rel=1e-12)


@pytest.mark.parametrize("weighted", [False, True])
def test_every_iteration_is_lloyds(backend, rng, weighted):
    X = blobs(backend.rows(1500), 5, 19)
    weights = rng.lognormal(0, 2, len(X)) if weighted else None
    centers, labels, distortion = oracle.lloyd(X, X[:19], weights=weights)
    result = backend.kmeans(X, 19, init=X[:19], tol=0, sample_weight=weights)
    assert_array_equal(result.labels, labels)
    assert_allclose(result.centers, centers, atol=1e-12)
    assert_allclose(result.distortion, distortion, rtol=1e-11)
    assert result.converged
