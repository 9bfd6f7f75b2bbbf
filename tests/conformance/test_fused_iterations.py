"""Engines may make several iterations by themselves. Nothing but the time may show it."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

from xpkmeans._algorithm.update import MeanRule
from xpkmeans._engines.base import Lookahead, read_figures

pytestmark = pytest.mark.only("cpu", "tiny")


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
    X = blobs(2000, d, 9, spread=1, dtype=dtype)
    engine = backend.make_engine(X, weights := rng.random(2000))
    rule, n_fused = MeanRule(engine.data), 3 if backend.engine == "cpu" else 0
    update = engine.iterate(X[:12], rule, Lookahead(n_fused=3))
    expected = oracle.lloyd(X, X[:12], n_fused + 1, weights)[2]
    assert_allclose([*update.fused, update.distortion], expected, rtol=1e-6)
    assert_array_equal(engine.labels, oracle.nearest(X, update.before))
    assert_array_equal(update.centers, rule.means(update.stats, update.before), strict=True)
    errors, figures = rule.measure(update.stats, update.centers)
    assert_allclose(update.errors, errors, rtol=1e-12)
    assert_allclose(update.problems, read_figures(figures), rtol=1e-12)


def test_no_iteration_with_an_empty_cluster_is_fused(backend):
    X = blobs(2000, 6, 9)
    engine, centers = backend.make_engine(X), np.concatenate((X[:9], X[:1] + 50))
    update = engine.iterate(centers, MeanRule(engine.data), Lookahead(n_fused=9))
    assert (len(update.fused), update.n_empty) == (0, 1)
