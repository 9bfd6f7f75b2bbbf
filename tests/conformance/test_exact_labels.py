"""A row's label is its nearest centre as float64 decides, and the lowest index on a tie."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, column, near_ties


def test_blobs_far_from_the_origin_and_from_their_mean(backend, rng):
    starts = column(-100_001, -100_000, 100_000, 100_001, dtype="float32")
    truth = np.arange(400) % 4
    X = rng.normal(starts[truth], 0.05).astype("float32")
    assert_array_equal(backend.kmeans(X, 4, init=starts).labels, truth)
    assert_array_equal(backend.assign(X, starts)[0], truth)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("d", "k"), [(1, 2), (3, 17), (33, 5), (130, 70)])
@pytest.mark.parametrize("offset", [0, 1000])
def test_rows_next_to_a_bisector(backend, rng, dtype, d, k, offset):
    centers = rng.normal(offset, 1, (k, d)).astype(dtype)
    X = near_ties(oracle.wide(centers), backend.rows(1000), rng).astype(dtype)
    labels, costs = backend.assign(X, centers)
    oracle.assert_nearest(X, centers, labels)
    assert_allclose(costs, oracle.costs(X, centers, labels), rtol=max(np.finfo(dtype).eps, 1e-14))


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
def test_the_lowest_index_wins_a_tie(backend, rng, dtype):
    X = rng.integers(4, size=(300, 3)).astype(dtype)
    centers = rng.integers(4, size=(40, 3))
    assert_array_equal(backend.assign(X, centers)[0], oracle.nearest(X, centers))


def test_many_centres_that_no_filter_tells_apart(backend, rng):
    centers = 1 + 1e-9 * rng.normal(size=(70, 4))
    X = rng.normal(size=(100, 4))
    oracle.assert_nearest(X, centers, backend.assign(X, centers)[0])


def test_float64_centres_are_not_rounded_for_float32_rows(backend):
    labels, _ = backend.assign(column(0, dtype="float32"), column(1 + 1e-12, -1))
    assert labels.tolist() == [1]


def test_columns_of_very_different_scales(backend, rng):
    scales = np.array([1e8, 1, 1e-8])
    X = rng.integers(3, size=(200, 3)) * scales
    centers = np.unique(X, axis=0)[::-1]
    labels, costs = backend.assign(X, centers)
    assert_array_equal(centers[labels], X)
    assert not costs.any()


@pytest.mark.parametrize("k", [1, 3, 17, 129])
def test_no_label_past_k_when_all_centres_are_far(backend, rng, k):
    X, centers = rng.normal(size=(50, 5)).astype("float32"), rng.normal(1e6, 1, (k, 5))
    oracle.assert_nearest(X, centers, backend.assign(X, centers)[0])


def test_labels_after_a_repair_in_the_only_iteration(backend):
    X = column(10, 20, 30)
    result = backend.kmeans(X, 3, init=column(40, 0, 10), max_iter=1)
    assert_array_equal(result.labels, backend.assign(X, result.centers)[0])
    oracle.assert_sound(X, result)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "ending",
    [{"max_iter": 1}, {"tol": 0.1}, {"tol": 0}, {"callback": lambda step: step.iteration == 1}],
    ids=["max_iter", "tol", "no label changed", "callback"],
)
def test_labels_are_exact_however_the_fit_ends(backend, dtype, ending):
    X = blobs(dtype=dtype)
    result = backend.kmeans(X, 6, init=X[:6], **ending)
    oracle.assert_sound(X, result)
    assert_array_equal(result.labels, backend.assign(X, result.centers)[0])


def test_unchecked_assignment_of_finite_rows_is_the_same(backend):
    X = blobs()
    assert_array_equal(backend.assign(X, X[:5], check_finite=False), backend.assign(X, X[:5]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("rows", [slice(7, 8), slice(0, 150)], ids=["one", "most"])
def test_unchecked_rows_that_are_not_finite_spoil_no_others(backend, dtype, value, rows):
    X, centers = blobs(dtype=dtype), blobs(5, seed=1)
    X[rows, 1] = value
    is_finite = np.isfinite(X).all(axis=1)
    labels, _ = backend.assign(X, centers, check_finite=False)
    assert set(labels) <= set(range(5))
    oracle.assert_nearest(X[is_finite], centers, labels[is_finite])
