"""One input and seed give the same bits, and the same partition on every backend."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

import xpkmeans
from xpkmeans._algorithm import update
from xpkmeans._engines.portable import engine as portable
from xpkmeans._ops.namespace import running_totals, to_host


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_fit_repeats_bit_for_bit(backend, rng, dtype):
    X = blobs(backend.rows(20_000), 6, 9, dtype=dtype)
    options = {"sample_weight": rng.random(len(X)), "max_iter": 5}
    oracle.assert_same_bits(backend.kmeans(X, 9, **options), backend.kmeans(X, 9, **options))


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
@pytest.mark.parametrize("weighted", [False, True])
def test_random_draws_do_not_depend_on_the_backend(backend, rng, init, weighted):
    X = blobs(300)
    options = {"init": init, "sample_weight": rng.random(300) if weighted else None, "max_iter": 3}
    reference = xpkmeans.kmeans(X, 7, device="cpu", engine="portable", random_state=5, **options)
    result = backend.kmeans(X, 7, random_state=5, **options)
    assert_array_equal(result.labels, reference.labels)
    assert_allclose(result.distortion, reference.distortion, rtol=1e-11)


@pytest.mark.only("numpy", "cupy-standin", "cupy")
def test_chunking_does_not_change_the_partition(backend, monkeypatch):
    X = blobs(300)
    whole = backend.kmeans(X, 5)
    monkeypatch.setattr(portable, "_HOST_CHUNK", 1000)
    monkeypatch.setattr(portable, "_DEVICE_CHUNK", 1000)
    chunked = backend.kmeans(X, 5)
    assert_array_equal(chunked.labels, whole.labels)
    assert_allclose(chunked.centers, whole.centers, atol=1e-13)


@pytest.mark.only("cpu", "numpy", "cupy", "cuda")
def test_four_threads_fitting_at_once(backend):
    X = blobs(20_000, 8, 20, dtype="float32")

    def fit(_):
        return backend.kmeans(X, 20, max_iter=10)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fit, range(4)))
    alone = fit(None)
    for result in results:
        oracle.assert_same_bits(result, alone)


@pytest.mark.parametrize("make", [int, np.int32, np.random.default_rng, np.random.RandomState])
def test_the_seed_decides_the_start(backend, make):
    def centers(seed):
        return backend.kmeans(
            blobs(), 5, init="random", max_iter=1, random_state=make(seed)
        ).centers

    assert_array_equal(centers(1), centers(1))
    assert not np.array_equal(centers(1), centers(2))


@pytest.mark.only("cpu", "numpy")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("block", [1, 20])
def test_updating_the_centres_in_blocks_changes_no_bit(backend, monkeypatch, metric, block):
    X = blobs(300, 6, 11)
    expected = backend.kmeans(X, 11, metric=metric)
    monkeypatch.setattr(update, "_BLOCK_VALUES", block)
    oracle.assert_same_bits(backend.kmeans(X, 11, metric=metric), expected)


@pytest.mark.only("cupy-standin", "strict", "torch", "cupy")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_running_totals_do_not_depend_on_the_order_of_a_scan(backend, rng, dtype):
    values = (rng.lognormal(0, 5, 3000) * (rng.random(3000) < 0.5)).astype(dtype)
    first, *others = (to_host(running_totals(backend.put(values))) for _ in range(5))
    for other in others:
        assert_array_equal(other, first)
    steps = np.diff(first, prepend=0)
    assert (steps >= 0).all()
    assert not steps[values == 0].any()
    exact = values.astype(np.longdouble).cumsum()
    assert np.abs(first - exact).max() <= 64 * np.spacing(first[-1])


@pytest.mark.only("cupy-standin")
@pytest.mark.parametrize("options", [{}, {"init": "k-means||"}, {"refine": True}], ids=str)
def test_no_fit_hands_a_scan_floats_whose_sums_round(backend, rng, monkeypatch, options):
    import array_api_compat.cupy as xp

    scan, are_equal = xp.cumulative_sum, []

    def twice(values, **settings):
        first, second = (scan(values, **settings) for _ in range(2))
        are_equal.append(np.array_equal(first.get(), second.get()))
        return first

    monkeypatch.setattr(xp, "cumulative_sum", twice)
    backend.kmeans(blobs(300, 1, 9), 16, sample_weight=rng.random(300), **options)
    assert set(are_equal) == {True}
