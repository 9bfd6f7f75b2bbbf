"""Centres are right to rounding at any n, and sums of squares do not cancel."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, column


def test_a_small_spread_far_from_the_origin(backend):
    X = column(-1024 - 1 / 64, -1024 + 1 / 64, 1024 - 1 / 64, 1024 + 1 / 64, dtype="float32")
    result = backend.kmeans(X, 2)
    assert result.inertia == result.distortion[-1] == 2.0**-10


@pytest.mark.slow
def test_more_rows_than_float32_can_count(backend):
    n = backend.rows(20_000_000)
    X = np.tile(column(0.5, -0.5, dtype="float32"), (n // 2, 1))
    result = backend.kmeans(X, 1, init=X[:1])
    assert result.inertia == result.distortion[-1] == n / 4
    assert result.centers.tolist() == [[0]]
    assert result.counts.tolist() == [n]


@pytest.mark.parametrize(
    ("dtype", "places", "spread"),
    [("float16", (1, 5), 0.1), ("bfloat16", (1, 5), 0.1), ("uint8", (10, 250), 1)],
)
def test_sums_of_narrow_rows_are_wide(backend, rng, dtype, places, spread):
    truth = np.arange(backend.rows(200_000)) % 2
    X = rng.normal(column(*places)[truth], spread, (len(truth), 2)).astype(dtype)
    result = backend.kmeans(X, 2, init=X[:2])
    assert_array_equal(result.labels, truth)
    oracle.assert_means(X, truth, result.centers)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("init", ["k-means++", "nearest-mean", "first rows"])
def test_one_extreme_row(backend, dtype, init):
    X = blobs(spread=0.05, dtype=dtype)
    X[100] = 1e30
    result = backend.kmeans(X, 5, init=X[:5] if init == "first rows" else init, tol=0)
    oracle.assert_sound(X, result)
    oracle.assert_means(X, result.labels, result.centers)
    assert result.counts[result.labels[100]] == 1
    assert result.distortion[-1] == pytest.approx(result.inertia, rel=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_extreme_row_leaves_no_trace_in_a_cluster_it_has_left(backend, rng, dtype):
    X = np.concatenate((rng.normal(size=(100, 1)), column(1e20, 1.1e20))).astype(dtype)
    result = backend.kmeans(X, 2, init=column(0, 2.1e20), tol=0)
    assert result.counts.tolist() == [100, 2]
    oracle.assert_means(X, result.labels, result.centers)


@pytest.mark.only("cpu", "cuda")
@pytest.mark.slow
def test_more_values_than_int32_can_index(backend):
    X = np.zeros((2**19 + 10, 2**12), "uint8")  # pages that are never written take no memory
    X[-4:], X[-2:] = 200, 202
    result = backend.kmeans(X, 2, init=X[[0, -1]], max_iter=1)
    assert result.labels[-5:].tolist() == [0, 1, 1, 1, 1]
    assert_array_equal(result.centers, np.repeat(column(0, 201), 2**12, axis=1))
    assert result.inertia == 4 * 2**12


def test_distortion_does_not_cancel_under_a_large_offset(backend):
    X = blobs() + 1e9
    result = backend.kmeans(X, 4, init=X[:4], tol=0)
    assert_allclose(result.distortion, oracle.lloyd(X, X[:4])[2], rtol=1e-9)


def test_distortion_does_not_cancel_from_a_far_start(backend):
    X = blobs()
    result = backend.kmeans(X, 1, init=[[1e12, 0, 0]], max_iter=1)
    oracle.assert_means(X, result.labels, result.centers)
    assert result.distortion[0] == pytest.approx(result.inertia, rel=1e-11)


def test_weights_of_very_different_sizes(backend, rng):
    X = blobs(spread=0.01)
    weights = rng.uniform(1, 2, len(X)) * 1e-30 ** (np.arange(len(X)) % 4)
    result = backend.kmeans(X, 4, init=X[:4], sample_weight=weights, tol=0)
    oracle.assert_sound(X, result, weights)
    oracle.assert_means(X, result.labels, result.centers, weights)
