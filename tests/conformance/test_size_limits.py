"""`min_size` and `max_size`: the sizes hold, and the labels are the best that keep to them."""

import warnings

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs
from scipy.optimize import linear_sum_assignment, linprog

import xpkmeans
from xpkmeans._algorithm import limits

KINDS = {
    "plain": lambda X: X,
    "ties": lambda X: np.round(2 * X),
    "copies": lambda X: X[np.arange(len(X)) ** 2 % 11],
    "one row": lambda X: 0 * X + 1,
    "a far crowd": lambda X: X + 50 * (np.arange(len(X)) % 3 == 0)[:, None],
    "float32": lambda X: X.astype("float32"),
}


def least_cost(table, lows, highs):
    """By one column for each place in a cluster. Those below its minimum have a large bonus."""
    n, k = table.shape
    lows, highs = np.broadcast_to(lows, k), np.minimum(np.broadcast_to(highs, k), n)
    clusters, is_due = (
        np.repeat(range(k), highs),
        np.concat([np.arange(h) < low for low, h in zip(lows, highs, strict=True)]),
    )
    rows, places = linear_sum_assignment(table[:, clusters] - is_due * (1 + n * table.max()))
    return table[rows, clusters[places]].sum()


def assert_best(X, centers, labels, lows, highs, weights=1.0):
    counts = np.bincount(labels, minlength=len(centers))
    assert ((lows <= counts) & (counts <= highs)).all()
    table = oracle.squared_distances(X, centers) * np.reshape(weights, (-1, 1))
    found = table[np.arange(len(X)), labels].sum()
    assert found == pytest.approx(least_cost(table, lows, highs), rel=1e-9, abs=1e-12)
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_of_equal_sizes(backend, kind):
    X = KINDS[kind](blobs(60, 2, 3))
    result = backend.kmeans(X, 5, min_size=12, max_size=12, max_iter=4)
    assert result.counts.tolist() == [12] * 5
    assert result.inertia == pytest.approx(
        assert_best(X, result.centers, result.labels, 12, 12), rel=1e-12, abs=1e-12
    )
    assert_allclose(result.inertias.sum(), result.inertia)
    expected = xpkmeans.kmeans(X, 5, min_size=12, max_size=12, max_iter=4, random_state=0)
    assert_array_equal(result.labels, expected.labels)


@pytest.mark.only("cpu", "numpy", "streamed")
@pytest.mark.parametrize("seed", range(24))
def test_a_random_problem(backend, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    n, k = int(rng.integers(30, 250)), int(rng.integers(2, 14))
    X = list(KINDS.values())[seed % 6](blobs(n, int(rng.choice([1, 2, 9])), 3, seed=seed))
    sizes = rng.multinomial(n - k, rng.dirichlet([2] * k)) + 1
    lows, highs = (
        (sizes - rng.integers(5, size=k)).clip(0) * (seed % 4 > 0),
        sizes + rng.integers(5, size=k),
    )
    highs = highs if seed % 4 < 3 else np.full(k, n)
    weights = rng.choice([0, 0.1, 1, 30], n) if seed % 5 < 2 else np.ones(n)
    if seed % 2:  # as if few of very many rows could come to the host
        monkeypatch.setattr(limits, "MOST_POOL", 8)
        monkeypatch.setattr(limits, "_SURVEYED_ROWS", 64)
    init = [X[:k], "auto", "random"][seed % 3]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X has only")
        result = backend.kmeans(
            X, k, min_size=lows, max_size=highs, sample_weight=weights, init=init, max_iter=8
        )
    assert_allclose(
        result.inertia,
        assert_best(X, result.centers, result.labels, lows, highs, weights),
        atol=1e-12,
    )
    assert_array_equal(result.counts, np.bincount(result.labels, minlength=k))
    assert (np.diff(result.distortion) <= 1e-12 * result.distortion[:-1] + 1e-20).all()


@pytest.mark.only("cpu")
@pytest.mark.parametrize("seed", range(40))
def test_rows_of_no_weight_do_not_keep_prices_swinging(backend, monkeypatch, seed):
    rng, rounds, solve = np.random.default_rng(seed), [], limits.transport

    def counted(*arguments):
        rounds.append(1)
        assert len(rounds) < 250
        return solve(*arguments)

    monkeypatch.setattr(limits, "transport", counted)
    k, size = int(rng.integers(6, 13)), int(rng.integers(4, 16))
    X, weights = blobs(k * size, 30, 5, seed=seed), (rng.random(k * size) < 0.3) * 1.0
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X has only")
        result = backend.kmeans(X, k, min_size=size, max_size=size, sample_weight=weights)
    assert_best(X, result.centers, result.labels, size, size, weights)


def test_assign_against_a_linear_programme(backend, rng):
    X, centers = blobs(50, 3), rng.random((4, 3))
    table, highs = oracle.squared_distances(X, centers), [5, 20, 15, 30]
    sizes = np.tile(np.eye(4), 50)
    best = linprog(
        table.ravel(),
        np.r_[sizes, -sizes],
        [*highs, *[-4] * 4],
        np.repeat(np.eye(50), 4, 1),
        np.ones(50),
    )
    labels, costs = backend.assign(X, centers, min_size=4, max_size=highs)
    assert_allclose(costs, table[np.arange(50), labels], rtol=1e-13)
    assert costs.sum() == pytest.approx(best.fun, rel=1e-9)
    assert (np.bincount(labels) <= highs).all()


@pytest.mark.only("cpu", "streamed", "strict")
def test_cosine_with_rows_of_zeros(backend):
    X = blobs(90, 4) - 0.3
    X[:20] = 0
    with pytest.warns(RuntimeWarning, match="zero in 20"):
        result = backend.kmeans(X, 6, metric="cosine", max_size=15)
    unit = X / np.linalg.norm(X, axis=1, keepdims=True).clip(1e-9)
    found = assert_best(unit, result.centers, result.labels, 0, 15, X.any(axis=1))
    assert result.inertia == pytest.approx(found / 2 + 20)
    labels, costs = backend.assign(X, result.centers, metric="cosine", max_size=15)
    assert (np.bincount(labels).max(), costs.sum()) == (15, pytest.approx(result.inertia))


@pytest.mark.only("cpu", "numpy")
@pytest.mark.parametrize(
    "form",
    [
        sp.csr_array,
        lambda X: sp.csr_array(X, dtype="float32"),
        lambda X: X * 1e200,
        lambda X: (X * 99).astype("uint8"),
    ],
)
def test_other_forms_of_rows(backend, rng, form):
    X = form(rng.random((80, 40)) * (rng.random((80, 40)) < 0.1))
    result = backend.native_kmeans(X, 4, max_size=20, random_state=0)
    dense = oracle.wide(X.toarray() if sp.issparse(X) else X)
    assert_best(
        dense / dense.max(), oracle.wide(result.centers) / dense.max(), result.labels, 0, 20
    )


@pytest.mark.only("cpu", "streamed")
def test_many_rows_settle_on_samples(backend, rng):
    X = rng.normal(size=(40_000, 2)) * rng.lognormal(size=(40_000, 1))
    result = backend.kmeans(X, 4, min_size=10_000)
    assert result.counts.tolist() == [10_000] * 4
    table = oracle.squared_distances(X, result.centers)
    gaps = np.array(
        [(table[result.labels == j] - table[result.labels == j, j, None]).min(0) for j in range(4)]
    )
    for via in range(4):  # no cycle of moves lowers the cost
        gaps = np.minimum(gaps, gaps[:, via, None] + gaps[via])
    assert np.diag(gaps).min() > -1e-9


@pytest.mark.large
@pytest.mark.parametrize("init", ["auto", "given"])
def test_limits_that_do_not_bind_give_the_free_fit(backend, init):
    X, steps = blobs(), []
    init = X[:5] if init == "given" else init
    free = backend.kmeans(X, 5, init=init)
    sizes = {"min_size": free.counts.min(), "max_size": free.counts.max()}
    result = backend.kmeans(X, 5, init=init, callback=steps.append, **sizes)
    oracle.assert_same_bits(result, free)
    assert (len(steps), result.is_limited) == (free.n_iter, False)


@pytest.mark.only("cpu")
def test_the_sizes_hold_however_a_fit_ends(backend):
    X = blobs(120, 2, 3)
    for options in ({"callback": lambda step: True}, {"max_iter": 1}, {"tol": 0}, {"n_init": 3}):
        result = backend.kmeans(X, 8, max_size=15, **options)
        assert_best(X, result.centers, result.labels, 0, 15)
        assert result.is_limited
    oracle.assert_nearest(X, result.centers, result.predict(X))
    result = backend.kmeans(X, 8, max_size=15, tol=0)
    oracle.assert_means(X, result.labels, result.centers)


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ({"min_size": 30}, "adds up to 120 rows over the 4 clusters, but X has only 100"),
        ({"max_size": [10, 20, 30, 39]}, "adds up to 99 rows over the 4 clusters, but X has 100"),
        ({"min_size": [0, 0, 0, 41], "max_size": 40}, "cluster 3 has min_size 41 and max_size 40"),
        ({"max_size": [50, 50]}, "one for each of the 4 clusters"),
        ({"max_size": [0, 50, 50, 50]}, "at least 1"),
        ({"min_size": -1}, "at least 0"),
        ({"max_size": 30.5}, "whole numbers"),
        ({"max_size": True}, "whole numbers"),
    ],
    ids=str,
)
def test_limits_that_cannot_be_met(sizes, words):
    for call, k in ((xpkmeans.kmeans, 4), (xpkmeans.assign, blobs(4))):
        with pytest.raises((ValueError, TypeError), match=words):
            call(blobs(100), k, **sizes)
