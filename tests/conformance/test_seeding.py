"""Greedy k-means++ and k-means||: what the seeds are, and what they take."""

import tracemalloc

import numpy as np
import oracle
import pytest
from backends import BACKENDS
from numpy.testing import assert_array_equal
from samples import blobs

import xpkmeans
from xpkmeans._algorithm.seeding import SEEDINGS, plus_plus
from xpkmeans._algorithm.seeding import greedy as pools
from xpkmeans._ops.namespace import to_host

each_seeding = pytest.mark.parametrize("init", ["k-means++", "k-means||"])


@pytest.fixture(params=["all rows", "a pool"])
def _judged_on(request, monkeypatch):
    """Small inputs take the path of large ones too."""
    if request.param == "a pool":
        monkeypatch.setattr(pools, "_MOST_ROWS", 64)


on_both_paths = pytest.mark.usefixtures("_judged_on")


def seeds(backend, init, X, k, weights=None, seed=0):
    engine = backend.make_engine(X, weights)
    return to_host(SEEDINGS[init](engine, k, np.random.default_rng(seed)))


def textbook_seeds(X, k, rng):
    """Greedy k-means++ with 2 + ln k candidates, each judged on all rows."""
    chosen = [rng.integers(len(X))]
    while len(chosen) < k:
        costs = oracle.squared_distances(X, X[chosen]).min(axis=1)
        candidates = rng.choice(len(X), 2 + int(np.log(k)), p=costs / costs.sum())
        totals = np.minimum(oracle.squared_distances(X, X[candidates]).T, costs).sum(axis=1)
        chosen.append(candidates[totals.argmin()])
    return X[chosen]


def as_set(rows):
    return set(map(tuple, rows.tolist()))


@each_seeding
@on_both_paths
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_seeds_are_distinct_rows_of_positive_weight(backend, rng, init, dtype):
    X, weights = rng.integers(6, size=(120, 2)).astype(dtype), rng.choice([0, 0.1, 1], 120)
    found = as_set(seeds(backend, init, X, 12, weights))
    assert len(found) == 12
    assert found <= as_set(X[weights > 0])


@each_seeding
@on_both_paths
@pytest.mark.large
@pytest.mark.parametrize("copies", [1, 3])
def test_as_many_seeds_as_distinct_rows(backend, init, copies):
    X = blobs(200)
    assert as_set(seeds(backend, init, np.tile(X, (copies, 1)), 200)) == as_set(X)


@each_seeding
@on_both_paths
@pytest.mark.parametrize("n_distinct", [1, 3])
def test_more_seeds_than_distinct_rows(backend, init, n_distinct):
    X = np.tile(blobs(n_distinct), (70, 1))
    found = seeds(backend, init, X, 8)
    assert (len(found), as_set(found)) == (8, as_set(X))


@each_seeding
@pytest.mark.large
@pytest.mark.parametrize("distances", [[30] * 6, [1e2, 1e4, 1e8, 1e12, 1e20, 1e30]], ids=str)
def test_single_far_rows_are_not_missed(backend, init, distances):
    X = np.concatenate((blobs(20_000, 6, 4, spread=0.005), np.diag(distances)))
    found = seeds(backend, init, X, 10)
    assert as_set(X[-6:]) <= as_set(found)
    oracle.assert_same_partition(oracle.nearest(X[:-6], found), np.arange(20_000) % 4)


@each_seeding
@on_both_paths
@pytest.mark.large
def test_seeds_follow_the_weights(backend, init):
    X, weights = blobs(300), np.full(300, 1e-12)
    weights[[3, 20, 141]] = 1
    assert as_set(seeds(backend, init, X, 3, weights)) == as_set(X[[3, 20, 141]])


@each_seeding
@on_both_paths
@pytest.mark.large
def test_every_backend_draws_the_same_seeds(backend, rng, init):
    X, weights = blobs(500, dtype="float32"), rng.random(500)
    expected = seeds(BACKENDS["numpy"](), init, X, 150, weights)
    assert_array_equal(seeds(backend, init, X, 150, weights), expected)


@pytest.mark.only("numpy")
def test_pools_seed_as_well_as_the_textbook(backend, rng):
    X = blobs(3000, 4, 30, spread=0.05)

    def cost(centers):
        return oracle.squared_distances(X, centers).min(axis=1).sum()

    ours = sum(cost(seeds(backend, "k-means++", X, 30, seed=seed)) for seed in range(5))
    assert ours < sum(cost(textbook_seeds(X, 30, rng)) for _ in range(5))


@pytest.mark.large
def test_all_rows_judge_the_seeds_of_diffuse_data(backend, rng, monkeypatch):
    X, weights = rng.normal(size=(3000, 96)), rng.choice([0, 0.5, 1], 3000)
    monkeypatch.setattr(pools, "_MOST_ROWS", 512)
    judged = seeds(backend, "k-means++", X, 240, weights)
    assert len(as_set(judged) & as_set(X[weights > 0])) == 240
    monkeypatch.setattr(plus_plus, "_DIFFUSE_SHARE", 1)
    pooled = seeds(backend, "k-means++", X, 240, weights)
    costs = [oracle.squared_distances(X, rows).min(axis=1) @ weights for rows in (judged, pooled)]
    assert costs[0] < costs[1]


@each_seeding
@pytest.mark.only("cupy-standin")
def test_the_host_does_not_wait_for_each_seed(backend, init):
    seeds(backend, init, blobs(3000), 300)
    assert len(backend.machine.reads) < 300 / 4


@pytest.mark.only("numpy")
def test_seeding_keeps_no_table_of_rows_by_seeds(backend):
    n, k = 30_000, 1500
    X = blobs(n, 2, dtype="float32")
    tracemalloc.start()
    try:
        seeds(backend, "k-means++", X, k)
        assert tracemalloc.get_traced_memory()[1] < n * k  # a byte a pair
    finally:
        tracemalloc.stop()


def test_progress_names_each_phase(capsys):
    xpkmeans.kmeans(blobs(), 4, random_state=0, progress=True)
    shown = capsys.readouterr().err
    assert shown.index("seeding") < shown.index("lloyd") < shown.index("refine")
