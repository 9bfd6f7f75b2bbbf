"""Spherical k-means: the promises, on the rows' directions."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs


def directions(X):
    X = oracle.wide(X)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def spherical_lloyd(X, centers, weights):
    X, centers, previous, history = directions(X), directions(centers), None, []
    while True:
        labels = (X @ centers.T).argmax(axis=1)
        centers = directions(oracle.means(X, labels, weights))
        history.append(weights @ (1 - (X * centers[labels]).sum(axis=1)))
        if np.array_equal(labels, previous):
            return centers, labels, history
        previous = labels


@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-11), ("float32", 2e-5)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_fit_is_spherical_lloyd(backend, rng, dtype, rtol, is_weighted):
    X = ((blobs(200, 5, 4) - 0.5) * rng.uniform(0.1, 10, (200, 1))).astype(dtype)
    weights = rng.uniform(1, 3, 200) if is_weighted else np.ones(200)
    result = backend.kmeans(X, 4, init=X[:4], tol=0, metric="cosine", sample_weight=weights)
    centers, labels, history = spherical_lloyd(X, X[:4], weights)
    assert_array_equal(result.labels, labels)
    assert result.centers.dtype == dtype
    assert_allclose(result.centers, centers, atol=rtol / 50)
    assert_allclose(result.distortion, history, rtol=rtol)
    assert_allclose(result.inertia, history[-1], rtol=rtol)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"init": "random", "max_iter": 1},
        {"init": "k-means||"},
        {"init": "farthest-mean", "on_empty": "split"},
        pytest.param({"refine": True}, marks=pytest.mark.large),
    ],
    ids=str,
)
def test_centres_are_unit_and_assign_agrees(backend, options):
    X = blobs(90, 3, 5, dtype="float32") - np.float32(0.5)
    result = backend.kmeans(X, 5, metric="cosine", **options)
    labels, costs = backend.assign(X, result.centers, metric="cosine")
    assert_allclose(np.linalg.norm(oracle.wide(result.centers), axis=1), 1, rtol=3e-7)
    assert_array_equal(labels, result.labels)
    assert result.counts.all()
    assert_allclose(costs.sum(dtype=float), result.inertia, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int8", "int64"])
def test_assign_gives_one_minus_the_cosine(backend, rng, dtype):
    X, centers = (20 * rng.normal(size=(100, 6))).astype(dtype), 7 * rng.normal(size=(9, 6))
    labels, costs = backend.assign(X, centers, metric="cosine")
    cosines = directions(X) @ directions(centers).T
    assert_array_equal(labels, cosines.argmax(axis=1))
    assert_allclose(costs, 1 - cosines.max(axis=1), atol=4 * np.finfo(costs.dtype).eps)


@pytest.mark.parametrize(("dtype", "reach"), [("float64", 1000), ("float32", 110)])
def test_the_rows_lengths_do_not_matter(backend, rng, dtype, reach):
    X = blobs(80, 4, 3, dtype=dtype)
    stretched = (X * 2.0 ** rng.integers(-reach, reach, (80, 1))).astype(dtype)
    oracle.assert_same_bits(
        backend.kmeans(stretched, 3, metric="cosine"), backend.kmeans(X, 3, metric="cosine")
    )


def test_a_cluster_whose_rows_cancel_keeps_its_centre(backend):
    X = np.array([[0.3, 0.7, 0], [-0.6, -1.4, 0], [0, 0, -1], [0, 0, -2]])
    result = backend.kmeans(X, 2, init=[[0, 0, 5], [0, 0, -1]], metric="cosine")
    assert_array_equal(result.labels, [0, 0, 1, 1])
    assert_array_equal(result.centers, [[0, 0, 1], [0, 0, -1]])
    assert_allclose(result.inertia, 2)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_too_few_directions(backend, rng, dtype):
    X = np.tile(rng.normal(size=(3, 7)), (8, 1)) * 2.0 ** np.arange(2, 26)[:, None]
    with pytest.warns(RuntimeWarning, match="only 3 distinct rows"):
        result = backend.kmeans(X.astype(dtype), 5, metric="cosine")
    assert result.inertia == 0
    assert_allclose(np.linalg.norm(result.centers, axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("value", "message"),
    [(0, "X is zero in row 37"), (np.nan, "nan in row 37"), (np.inf, "inf in row 37")],
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_row_with_no_direction_is_named(backend, value, message, dtype):
    X = blobs(40, dtype=dtype)
    X[37] = value
    with pytest.raises(ValueError, match=message):
        backend.kmeans(X, 2, metric="cosine")
    with pytest.raises(ValueError, match=message):
        backend.assign(X, X[:2], metric="cosine")


def test_a_centre_with_no_direction_is_named(backend):
    X, centers = blobs(40), [[1, 2, 3], [0, 0, 0]]
    with pytest.raises(ValueError, match="init is zero in row 1"):
        backend.kmeans(X, 2, init=centers, metric="cosine")
    with pytest.raises(ValueError, match="centers is zero in row 1"):
        backend.assign(X, centers, metric="cosine")
