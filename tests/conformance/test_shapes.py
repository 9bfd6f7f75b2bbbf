"""Any n, d and k, in particular those next to the edge of a vector or a tile."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from samples import blobs

SHAPES = [(1, 1, 1), (50, 1, 4), (50, 3, 1), (5, 40, 2), (65, 15, 16), (129, 17, 17), (257, 65, 33)]
LARGE_SHAPES = [(40, 4097, 3), (700, 2, 300), (1031, 128, 129), (3000, 9, 1025), (70_001, 3, 5)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("n", "d", "k"), SHAPES + [pytest.param(*s, marks=pytest.mark.large) for s in LARGE_SHAPES]
)
def test_fit(backend, dtype, n, d, k):
    X = blobs(n, d, k, dtype=dtype)
    result = backend.kmeans(X, k, init=X[:k], max_iter=3)
    assert result.centers.shape == (k, d)
    oracle.assert_sound(X, result)


@pytest.mark.parametrize("init", ["auto", "k-means++", "random", "nearest-mean", "farthest-mean"])
def test_as_many_clusters_as_rows(backend, init):
    X = blobs(9)
    result = backend.kmeans(X, 9, init=init)
    assert_array_equal(result.centers[result.labels], X)
    assert result.inertia == 0


def test_one_cluster_is_the_mean(backend):
    X = blobs()
    result = backend.kmeans(X, 1)
    oracle.assert_means(X, result.labels, result.centers)


def test_more_centres_than_rows_to_assign(backend):
    X, centers = blobs(2, seed=1), blobs(50)
    oracle.assert_nearest(X, centers, backend.assign(X, centers)[0])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_no_rows_get_empty_outputs(backend, dtype, metric):
    rows = backend.put(np.ones((3, 2), dtype))
    expected = backend.native_assign(rows, np.eye(2), metric=metric)
    found = backend.native_assign(rows[:0, :], np.eye(2), metric=metric)
    for empty, full in zip(found, expected, strict=True):
        assert (type(empty), empty.dtype, tuple(empty.shape)) == (type(full), full.dtype, (0,))


@pytest.mark.batches
@pytest.mark.parametrize("shape", [(0, 3), (2, 0)])
def test_a_batch_of_no_rows_gets_empty_outputs(backend, shape):
    labels, costs = backend.assign(np.ones((*shape, 2)), np.ones((shape[0], 4, 2)))
    assert labels.shape == costs.shape == shape
