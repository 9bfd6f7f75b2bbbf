"""Spherical k-means: the promises, on the rows' directions."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

from xpkmeans import kmeans, kmeans_batched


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


def with_zero_rows(dtype):
    """Rows, and which of them are zero."""
    X = blobs(90, 4, 3, dtype=dtype) - np.array(0.5, dtype)
    is_zero = np.isin(np.arange(90), [0, 37, 38, 89])
    return X * ~is_zero[:, None], is_zero


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_row_of_zeros_takes_label_0_costs_1_and_moves_no_centre(backend, rng, dtype, is_weighted):
    (X, is_zero), weights = with_zero_rows(dtype), np.ones(90)
    if is_weighted:
        weights = rng.uniform(1, 9, 90) * (np.arange(90) != 37)
    options = {"init": X[1:4], "metric": "cosine", "tol": 0}
    with pytest.warns(RuntimeWarning, match=f"zero in {4 - is_weighted} of its rows") as warnings:
        result = backend.kmeans(X, 3, sample_weight=weights if is_weighted else None, **options)
    others = backend.kmeans(X[~is_zero], 3, sample_weight=weights[~is_zero], **options)
    assert len(warnings) == 1
    assert_allclose(result.centers, others.centers, atol=2 * np.finfo(dtype).eps)
    assert_array_equal(result.labels[~is_zero], others.labels)
    assert not result.labels[is_zero].any()
    assert_array_equal(result.counts, np.bincount(result.labels))
    assert_allclose(result.distortion, others.distortion + weights[is_zero].sum(), rtol=1e-6)
    assert_allclose(result.inertia, others.inertia + weights[is_zero].sum(), rtol=1e-6)
    for check_finite in (True, False):
        labels, costs = backend.assign(
            X, result.centers, metric="cosine", check_finite=check_finite
        )
        assert_array_equal(labels, result.labels, strict=True)
        assert_array_equal(costs[is_zero], np.ones(4, dtype), strict=True)


@pytest.mark.parametrize("init", ["auto", "random", "farthest-mean"])
def test_rows_of_zeros_that_weigh_nothing_need_no_warning(backend, init):
    X, is_zero = with_zero_rows("float32")
    result = backend.kmeans(X, 3, init=init, metric="cosine", sample_weight=~is_zero)
    assert_allclose(np.linalg.norm(result.centers, axis=1), 1, rtol=1e-6)
    assert np.bincount(result.labels[~is_zero], minlength=3).all()
    assert not result.labels[is_zero].any()


def test_a_fit_needs_a_row_that_has_a_direction(backend):
    with pytest.raises(ValueError, match="X is zero in every row of positive weight"):
        backend.kmeans(np.eye(3, 2), 1, metric="cosine", sample_weight=[0, 0, 1])


@pytest.mark.batches
def test_a_batch_may_be_padded_with_zeros(backend):
    X, is_zero = with_zero_rows("float64")
    X = np.stack((X + is_zero[:, None], X, X[::-1]))
    options = {"metric": "cosine", "tol": 0, **backend.options}
    with pytest.warns(RuntimeWarning, match="zero in 8 of its rows") as warnings:
        result = kmeans_batched(backend.put(X), 3, random_state=0, **options).to_numpy()
    assert len(warnings) == 1
    for p in (1, 2):
        with pytest.warns(RuntimeWarning, match="zero in 4"):
            single = kmeans(X[p], 3, random_state=p, metric="cosine", tol=0)
        assert_array_equal(result.labels[p], single.labels)
        assert_array_equal(result.counts[p], single.counts)
        assert_allclose(result.inertia[p], single.inertia)
    labels, costs = backend.assign(X, result.centers, metric="cosine")
    assert_array_equal(labels, result.labels)
    assert_allclose(costs.sum(axis=1), result.inertia)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "nan in row 37"), (np.inf, "inf in row 37")]
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_row_that_is_not_finite_is_named(backend, value, message, dtype):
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
