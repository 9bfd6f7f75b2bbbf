"""`init` and `n_init`."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, column


@pytest.mark.parametrize(("init", "sign"), [("nearest-mean", 1), ("farthest-mean", -1)])
def test_starts_by_distance_to_the_mean(backend, init, sign):
    X = blobs()
    distances = oracle.squared_distances(X, [X.mean(axis=0)])[:, 0]
    centers, _, _ = oracle.lloyd(X, X[np.argsort(sign * distances)[:4]], max_iter=1)
    assert_allclose(backend.kmeans(X, 4, init=init, max_iter=1).centers, centers, atol=1e-13)


@pytest.mark.parametrize(
    ("init", "order"), [("nearest-mean", [0, 1, -1, -2, 2]), ("farthest-mean", [-2, 2, 1, -1, 0])]
)
def test_ties_in_distance_to_the_mean_go_by_row(backend, init, order):
    assert_array_equal(backend.kmeans(column(-2, 1, 2, -1, 0), 5, init=init).centers[:, 0], order)


@pytest.mark.parametrize("init", ["auto", "k-means++"])
def test_careful_seeding_finds_small_distant_blobs(backend, init):
    X = blobs(60, 4, 6, spread=1e-4)
    X = np.concatenate((X, blobs(1200, 4, 6, spread=1e-4)[::6]))  # one blob outnumbers the rest
    result = backend.kmeans(X, 6, init=init)
    oracle.assert_same_partition(result.labels[:60], np.arange(60) % 6)


def test_random_starts_follow_the_weights(backend):
    X, weights = column(*range(50)), np.full(50, 1e-12)
    weights[[3, 20, 41]] = 1
    result = backend.kmeans(X, 3, init="random", sample_weight=weights, max_iter=1)
    assert_allclose(np.sort(result.centers[:, 0]), [3, 20, 41], atol=1e-6)


def test_the_start_of_lowest_inertia_wins(backend):
    X, steps = blobs(80, 2, 8, spread=0.02), []
    result = backend.kmeans(X, 8, init="random", n_init=4, tol=0, callback=steps.append)
    histories = [[step.distortion for step in steps if step.start == start] for start in range(4)]
    assert len({history[-1] for history in histories}) > 1
    assert result.distortion.tolist() == min(histories, key=lambda history: history[-1])
    oracle.assert_sound(X, result)


@pytest.mark.parametrize("init", ["nearest-mean", blobs(3)], ids=["nearest-mean", "given"])
def test_a_fixed_start_runs_once(backend, init):
    steps = []
    backend.kmeans(blobs(), 3, init=init, n_init=5, max_iter=2, callback=steps.append)
    assert [step.start for step in steps] == [0, 0]


@pytest.mark.parametrize("seed", range(4))
def test_of_starts_that_end_in_one_partition_the_first_wins(backend, seed):
    X, options = blobs(90, 5, 3, spread=0.01), {"init": "k-means++", "random_state": seed}
    oracle.assert_same_bits(
        backend.kmeans(X, 3, n_init=5, **options), backend.kmeans(X, 3, **options)
    )
