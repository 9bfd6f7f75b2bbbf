"""`fixed`: centres that never move."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

import xpkmeans
from xpkmeans._algorithm import sampling
from xpkmeans._algorithm.refinement import deep

X = blobs(120, 2, 5, spread=0.05)
FIXED = np.array([[0.5, 0.5], [70.0, 70.0]])


def assert_fixed(X, result, fixed=FIXED):
    m = len(fixed)
    assert_array_equal(result.centers[:m], fixed)
    assert result.counts[m:].all()
    assert_allclose(result.inertia, oracle.inertia(X, result.centers, result.labels), rtol=1e-11)
    assert (np.diff(result.distortion) <= 1e-12 * result.distortion[:-1]).all()
    for j in range(m, len(result.centers)):
        assert_allclose(result.centers[j], X[result.labels == j].mean(axis=0), rtol=1e-6)


@pytest.mark.parametrize("init", ["auto", "k-means||", "random", "farthest-mean", "given"])
def test_they_stay_and_may_end_empty(backend, init):
    result = backend.kmeans(X, 6, fixed=FIXED, tol=0, init=X[:6] if init == "given" else init)
    assert_fixed(X, result)
    oracle.assert_nearest(X, result.centers, result.labels)
    assert (result.counts[1], result.converged) == (0, True)


@pytest.mark.parametrize("on_empty", ["farthest", "split"])
def test_repairs_leave_them_alone(backend, on_empty):
    result = backend.kmeans(X, 5, fixed=FIXED, init=X[:5] + 9, on_empty=on_empty, tol=0)
    assert_fixed(X, result)
    assert result.n_relocated >= 3


@pytest.mark.large
@pytest.mark.parametrize("d", [1, 2])
def test_the_deep_search_leaves_them_alone(backend, monkeypatch, d):
    monkeypatch.setattr(deep, "_MOST_PATIENCE", 6)
    rows, fixed = blobs(100, d), FIXED[[0, 0, 1], :d]
    result = backend.kmeans(rows, 8, fixed=fixed, refine=True, tol=0)
    assert_fixed(rows, result, fixed)
    assert result.inertia <= backend.kmeans(rows, 8, fixed=fixed, tol=0).inertia


@pytest.mark.only("cpu", "streamed")
@pytest.mark.parametrize("is_sampled", [False, True])
def test_seeding_counts_them(backend, monkeypatch, rng, is_sampled):
    if is_sampled:
        monkeypatch.setattr(sampling, "_LEAST_SIZE", 100)
        monkeypatch.setattr(sampling, "_FIRST_ROWS", 10)
    means = np.indices((4, 4)).reshape(2, -1).T.astype(float)
    rows = rng.normal(means[np.arange(1600) % 16], 0.03)
    for seed in range(3):
        result = backend.kmeans(rows, 16, fixed=means[:9], random_state=seed)
        assert_fixed(rows, result, means[:9])
        oracle.assert_same_partition(result.labels, np.arange(1600) % 16)


@pytest.mark.large
def test_with_size_limits(backend):
    result = backend.kmeans(X, 6, fixed=FIXED, min_size=5, max_size=24, tol=0)
    assert_fixed(X, result)
    assert (result.counts[1], result.counts.max()) == (5, 24)


@pytest.mark.only("cpu")
def test_all_or_none_may_be_fixed(backend):
    for refine in ("auto", True):
        assert_fixed(X, backend.kmeans(X, 2, fixed=FIXED, refine=refine))
    oracle.assert_same_bits(backend.kmeans(X, 3, fixed=np.empty((0, 2))), backend.kmeans(X, 3))


@pytest.mark.only("cpu")
def test_they_are_rounded_once_and_survive_scaling(backend):
    fixed = [[0.1, 0.3]]
    assert backend.kmeans(X.astype("float32"), 3, fixed=fixed).centers[0, 0] == np.float32(0.1)
    assert backend.kmeans(X, 3, fixed=[[0, 2]], metric="cosine").centers[0].tolist() == [0, 1]
    far = [[1e250, -1e250]]
    assert backend.kmeans(X, 3, fixed=far).centers[:1].tolist() == far


def test_a_fixed_centre_gives_up_its_only_row():
    result = xpkmeans.kmeans([[0], [0], [9]], 3, fixed=[[7]], init=[[7], [0], [-50]])
    assert (result.counts.tolist(), result.inertia) == ([0, 2, 1], 0)


@pytest.mark.parametrize(
    ("fixed", "words"),
    [
        (np.ones((4, 2)), "fixed has 4 centres, but k is 3"),
        (np.ones((1, 3)), "with the columns of X"),
        ([[0, np.nan]], "fixed holds nan in row 0, column 1"),
        ([[0, 1e99]], "beyond the range of float32"),
    ],
)
def test_bad_ones_are_refused(fixed, words):
    with pytest.raises(ValueError, match=words):
        xpkmeans.kmeans(X.astype("float32"), 3, fixed=fixed)
