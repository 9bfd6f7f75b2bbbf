"""A weight counts a row that many times."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, column


@pytest.mark.parametrize("init", ["auto", "k-means++", "random", "nearest-mean", "farthest-mean"])
def test_rows_of_no_weight_attract_no_centre(backend, init):
    X, weights = column(0, 0, 4, 4, 1000, 1000), [1, 1, 1, 1, 0, 0]
    for seed in range(4):
        result = backend.kmeans(X, 2, init=init, sample_weight=weights, random_state=seed)
        assert sorted(result.centers[:, 0]) == [0, 4]
        assert sorted(result.counts) == [2, 4]  # yet they are labelled, and counted


def test_inertia_is_weighted(backend):
    result = backend.kmeans(column(0, 2, 10, 12), 2, sample_weight=[1, 1, 3, 3])
    assert sorted(result.centers[:, 0]) == [1, 11]
    assert result.inertia == 8


@pytest.mark.parametrize("init", ["given", "with an empty cluster"])
def test_whole_weights_are_repeated_rows(backend, rng, init):
    X, weights = blobs(100), rng.integers(4, size=100)
    init = X[:4] if init == "given" else X[:4] * [[1], [1], [1], [1000]]
    weighted = backend.kmeans(X, 4, init=init, sample_weight=weights, tol=0)
    repeated = backend.kmeans(np.repeat(X, weights, axis=0), 4, init=init, tol=0)
    assert_array_equal(np.repeat(weighted.labels, weights), repeated.labels)
    assert_allclose(weighted.centers, repeated.centers, atol=1e-13)
    assert weighted.inertia == pytest.approx(repeated.inertia, rel=1e-12)


@pytest.mark.parametrize("weight", [1, 0.3, 8])
def test_equal_weights_only_scale_the_inertia(backend, weight):
    X = blobs(100)
    plain = backend.kmeans(X, 4, init=X[:4])
    weighted = backend.kmeans(X, 4, init=X[:4], sample_weight=np.full(100, weight))
    assert_array_equal(weighted.labels, plain.labels)
    assert weighted.inertia == pytest.approx(weight * plain.inertia, rel=1e-12)


def test_a_mask_serves_as_weights(backend):
    result = backend.kmeans(column(0, 2, 100), 1, sample_weight=np.array([True, True, False]))
    assert result.centers.tolist() == [[1]]
