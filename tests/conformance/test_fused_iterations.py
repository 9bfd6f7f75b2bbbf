"""Engines may make several iterations by themselves. Nothing but the time may show it."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

import xpkmeans
from xpkmeans._algorithm.metrics import METRICS
from xpkmeans._algorithm.update import MeanRule
from xpkmeans._engines.base import Engine, Lookahead
from xpkmeans._ops.namespace import to_host

pytestmark = pytest.mark.only("cpu", "tiny", "cuda", "cuda-interpreted")


def far_halves(rng):
    X = rng.normal(size=(4000, 21))
    return X + 3e3 * np.sign(X[:, :1]), 40, {}


def fading_visitor(rng):
    """An extreme row leaves its cluster only after some iterations."""
    X = np.concatenate((rng.random((3000, 1)), np.geomspace(2, 1e12, 60)[:, None]))
    return X, 6, {}


CASES = {
    "few centres": lambda rng: (blobs(3000, 3, 9), 3, {}),
    "many centres": lambda rng: (blobs(4000, 40, 9, spread=1), 150, {}),
    "long rows": lambda rng: (blobs(300, 203, 9, spread=1), 2, {}),
    "weights": lambda rng: (blobs(3000, 9, 9), 30, {"sample_weight": rng.integers(3, size=3000)}),
    "cosine": lambda rng: (blobs(3000, 9, 9), 30, {"metric": "cosine"}),
    "tol": lambda rng: (blobs(3000, 9, 9), 30, {"tol": 1e-3}),
    "max_iter": lambda rng: (blobs(3000, 9, 9), 30, {"max_iter": 7}),
    "empty clusters": lambda rng: (np.sort(rng.normal(size=(3000, 2)) ** 5, axis=0), 90, {}),
    "hundreds of iterations": lambda rng: (np.arange(8000.0)[:, None], 30, {"max_iter": 600}),
    "far halves": far_halves,
    "fading visitor": fading_visitor,
}


@pytest.mark.large
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES)
def test_a_callback_changes_no_bit(backend, rng, case, dtype):
    X, k, options = CASES[case](rng)
    X, seen = X.astype(dtype), []
    options = {"init": X[:k], "tol": 0} | options
    watched = backend.kmeans(X, k, callback=lambda step: seen.append(step.distortion), **options)
    unwatched = backend.kmeans(X, k, **options)
    oracle.assert_same_bits(unwatched, watched)
    assert (unwatched.converged, unwatched.distortion.tolist()) == (watched.converged, seen)
    assert len(seen) > 3
    if "metric" not in options:
        oracle.assert_nearest(X, unwatched.centers, unwatched.labels)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("d", [1, 6, 40])
def test_an_engine_updates_as_the_algorithm_would(backend, rng, d, dtype):
    X = blobs(n := backend.rows(2000), d, 9, spread=1, dtype=dtype)
    engine = backend.make_engine(X, weights := rng.random(n))
    rule, n_fused = MeanRule(engine.data), 0 if backend.engine == "portable" else 3
    update = engine.iterate(backend.put(X[:12]), rule, [Lookahead(n_fused=3)])
    expected = oracle.lloyd(X, X[:12], n_fused + 1, weights)[2]
    assert_allclose([*np.ravel(update.fused), update.distortion], expected, rtol=1e-6)
    assert_array_equal(to_host(engine.labels), oracle.nearest(X, to_host(update.before)))
    assert_same_update(update, Engine.apply(engine, rule, update.stats, update.before))


@pytest.mark.only("cuda", "cuda-interpreted")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("d", "dtype"), [(1, "float32"), (13, "float64"), (70, "float32")])
def test_the_kernel_of_the_rule_with_fixed_empty_and_cancelling_clusters(backend, metric, d, dtype):
    X, labels = blobs(200, d, dtype=dtype), np.arange(200, dtype="int32") % 7 * 2
    X[labels == 4], X[2::14], labels[198] = -X[0], X[0], 0  # cluster 4 adds up to 0
    engine = backend.make_engine(X)
    engine.data = replace(engine.data, metric=METRICS[metric])
    rule, before = MeanRule(engine.data, n_fixed=2), backend.put(X[20:35])
    stats = engine.set_labels(backend.put(labels), before)
    update = engine.apply(rule, stats, before)
    assert update.n_empty == 7
    assert_same_update(update, Engine.apply(engine, rule, stats, before))


def assert_same_update(update, expected):
    assert_array_equal(to_host(update.centers), to_host(expected.centers), strict=True)
    assert_array_equal(to_host(update.errors), to_host(expected.errors))
    assert_allclose(update.problems, expected.problems, rtol=1e-12)


def test_no_iteration_with_an_empty_cluster_is_fused(backend):
    X = blobs(n := backend.rows(2000), 6, 9)
    engine, centers = backend.make_engine(X), np.concatenate((X[:9], X[:1] + 50))
    update = engine.iterate(backend.put(centers), MeanRule(engine.data), [Lookahead(n_fused=9)])
    assert (np.size(update.fused), update.n_empty, float(update.stats.moved)) == (0, 1, n)
    assert_array_equal(to_host(update.before), centers)


@pytest.mark.only("cuda", "cuda-interpreted")
def test_stacked_problems_end_at_their_own_pace_from_starts_of_a_wider_dtype(backend):
    X = np.stack([blobs(120, 2, 4, spread=s, dtype="float32") for s in (0.001, 1, 0.5)])
    starts = X[:, :4] + np.float64(1e-11)
    starts[2, 3] = 99  # this problem leaves the stack at once
    batch = xpkmeans.kmeans_batched(backend.put(X), 4, init=starts, tol=0).to_numpy()
    assert len(set(batch.n_iter)) > 1
    for p in range(3):
        alone = backend.kmeans(X[p], 4, init=starts[p], tol=0)
        assert_array_equal(batch.centers[p], alone.centers, strict=True)
        assert_array_equal(batch.labels[p], alone.labels)
        assert_array_equal(batch.distortion[p], alone.distortion)
