"""The default call on many rows and on a huge k, with the sizes at which that begins made small."""

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

import xpkmeans
from xpkmeans._algorithm import cells, head_start, sampling, two_level
from xpkmeans._algorithm.refinement import merging

pytestmark = pytest.mark.large


@pytest.fixture(params=["samples", "cells", "nearby"])
def k(request, monkeypatch):
    """A k at which 2,000 rows take that way."""
    if request.param == "samples":
        monkeypatch.setattr(sampling, "_LEAST_SIZE", 100)
        monkeypatch.setattr(sampling, "_FIRST_ROWS", 10)
        assert sampling.sample_sizes(2000, 4, 6) == [125, 500]
        return 6
    monkeypatch.setattr(head_start, "HUGE_K", 30)
    monkeypatch.setattr(cells, "_LEAST_CELL", 6)
    monkeypatch.setattr(cells, "_NEARBY_CELLS", 2)
    monkeypatch.setattr(merging, "MOST_MERGED", 24)
    monkeypatch.setattr(merging, "_CELL_SIZE", 12)
    if request.param == "nearby":
        monkeypatch.setattr(two_level, "_NEARBY_K", 30)
        monkeypatch.setattr(two_level, "_ROWS_PER_CENTER", 20)
    return 36


@pytest.mark.parametrize("twist", ["float32", "weights", "cosine"])
def test_every_backend_takes_the_same_way(backend, rng, k, twist):
    X = blobs(2000, 4, k, spread=0.1, dtype="float32" if twist == "float32" else "float64")
    weights = rng.random(2000) * (rng.random(2000) < 0.8) if twist == "weights" else None
    options = {"sample_weight": weights, "metric": "cosine" if twist == "cosine" else "euclidean"}
    result = backend.kmeans(X, k, **options)
    expected = xpkmeans.kmeans(X, k, engine="portable", device="cpu", random_state=0, **options)
    assert_array_equal(result.centers, expected.centers)
    assert_array_equal(result.labels, expected.labels)
    assert_allclose(result.distortion, expected.distortion, rtol=1e-12)
    assert result.converged
    assert result.inertia <= result.distortion[-1] * (1 + 1e-12)
    assert (
        result.inertia
        < 1.1 * xpkmeans.kmeans(X, k, refine=False, n_init=3, random_state=0, **options).inertia
    )
    if twist != "cosine":
        oracle.assert_sound(X, result, weights)


@pytest.mark.only("cpu", "streamed")
def test_tol_0_converges_fully(backend, k):
    X, steps = blobs(2000, 4, k), []
    result = backend.kmeans(X, k, tol=0, callback=steps.append)
    oracle.assert_sound(X, result)
    oracle.assert_means(X, result.labels, result.centers)
    assert [step.distortion for step in steps] == result.distortion.tolist()
    assert (np.diff(result.distortion) <= 0).all()
    assert result.n_iter > backend.kmeans(X, k).n_iter


@pytest.mark.only("cpu", "streamed")
@pytest.mark.parametrize("distances", [[300, 400, 500], [1e3, 1e12, 1e30]])
def test_lone_far_rows_get_their_own_centres(backend, k, distances):
    X = blobs(2000, 4, 3)
    X[[7, 900, 1500], [0, 1, 2]] = distances
    for seed in range(3):
        result = backend.kmeans(X, k, random_state=seed)
        assert result.counts[result.labels[[7, 900, 1500]]].tolist() == [1, 1, 1]
        oracle.assert_sound(X, result)


@pytest.mark.only("cpu", "streamed")
def test_hardly_enough_distinct_rows(backend, k):
    X = np.zeros((2000, 4))
    X[1 : 50 * k - 49 : 50] = blobs(k - 1, 4) + 1
    result = backend.kmeans(X, k)
    assert result.inertia == 0
    oracle.assert_sound(X, result)
    with pytest.warns(RuntimeWarning, match="only 1 distinct"):
        assert backend.kmeans(0 * X, k).inertia == 0


@pytest.mark.only("cpu")
def test_few_rows_have_a_weight(backend, k):
    X, weights = blobs(2000, 4), np.zeros(2000)
    weights[: 3 * k : 3] = np.geomspace(1e-6, 1, k)
    result = backend.kmeans(X, k, sample_weight=weights)
    assert result.inertia == 0
    oracle.assert_sound(X, result, weights)


@pytest.mark.only("cpu", "numpy")
def test_sparse_rows_take_the_same_way(backend, rng, k):
    X = blobs(2000, 60, k) * (rng.random((2000, 60)) < 0.1)
    result = backend.native_kmeans(sp.csr_array(X), k, random_state=0)
    oracle.assert_sound(X, result)
    oracle.assert_same_partition(result.labels, backend.kmeans(X, k).labels)


@pytest.mark.only("cpu", "numpy", "cupy-standin")
def test_a_problem_is_the_same_in_a_batch(backend, k):
    X = np.stack([blobs(2000, 4, k, seed=seed) for seed in range(2)])
    batch = xpkmeans.kmeans_batched(backend.put(X), k, random_state=0, **backend.options).to_numpy()
    for p, rows in enumerate(X):
        alone = xpkmeans.kmeans(rows, k, random_state=p)
        assert_array_equal(batch.centers[p], alone.centers)
        assert_allclose(batch.distortion[p], alone.distortion, rtol=1e-12)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("options", [{"init": "k-means++"}, {"refine": False}], ids=str)
def test_plain_lloyd_takes_no_head_start(backend, monkeypatch, k, options):
    X = blobs(2000, 4, k)
    result = backend.kmeans(X, k, **options)
    monkeypatch.undo()
    oracle.assert_same_bits(result, backend.kmeans(X, k, init="k-means++", tol=2e-5))


@pytest.mark.only("cpu")
@pytest.mark.parametrize(("n", "k"), [(2300, 2100), (20_000, 2500)])
def test_a_huge_k_at_its_real_size(backend, monkeypatch, rng, n, k):
    X, tables, ward = rng.normal(rng.random((k, 8))[np.arange(n) % k], 0.01), [], merging.ward
    monkeypatch.setattr(merging, "ward", lambda *a: tables.append(len(a[1])) or ward(*a))
    result = backend.kmeans(X, k)
    assert_array_equal(result.labels, backend.assign(X, result.centers)[0])
    assert result.counts.all()
    assert result.inertia < 1.1 * backend.kmeans(X, k, init=X[:k]).inertia
    assert max(tables) <= merging.MOST_MERGED
