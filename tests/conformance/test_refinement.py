"""`refine`: the repair of clear local minima, the deep search, and the optimum on a line."""

import itertools
import math

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, column

import xpkmeans
from xpkmeans._algorithm import seeding
from xpkmeans._algorithm.refinement import deep, hartigan, line, misfits, splitting


@pytest.fixture(autouse=True)
def _short_search(monkeypatch):
    """Enough trials to take every path, and few enough for the slow backends."""
    monkeypatch.setattr(deep, "_MOST_PATIENCE", 5)


def grid(side, n, spread=0.05):
    """Tight blobs on a square grid. Row i belongs to blob i % side^2."""
    places = np.array(list(itertools.product(range(side), repeat=2)))
    return np.random.default_rng(0).normal(places[np.arange(n) % side**2], spread)


def trap(X, k, misplaced):
    """A start with two centres in each of the first blobs, and none in as many others."""
    return np.concatenate((X[: k - misplaced], X[k : k + misplaced]))


@pytest.fixture
def start_from(monkeypatch):
    """Makes `init="auto"` begin at the given centres."""

    def start_from(centers):
        def seed(engine, k, rng, seeds):
            return engine.data.put(centers, engine.data.dtype)

        monkeypatch.setitem(seeding.SEEDINGS, "auto", seed)

    return start_from


def best_on_line(values, k, weights):
    """The least inertia, by the quadratic programme on runs that are each summed afresh."""
    order = [row for row in np.argsort(values) if weights[row] > 0]
    values, weights, n = oracle.wide(values[order]), weights[order], len(order)
    runs = np.full((n + 1, n + 1), math.inf)
    for start, end in itertools.combinations(range(n + 1), 2):
        gaps, shares = values[start:end] - values[start], weights[start:end]
        runs[start, end] = shares @ (gaps - shares @ gaps / shares.sum()) ** 2
    least = runs[0]
    for _ in range(k - 1):
        least = (least[:, None] + runs).min(axis=0)
    return least[n]


def assert_history(result):
    assert (np.diff(result.distortion) <= 1e-12 * result.distortion[:-1]).all()
    assert result.inertia <= result.distortion[-1] * (1 + 1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_default_leaves_a_clear_local_minimum(backend, start_from, dtype):
    X = grid(3, 180).astype(dtype)
    start_from(trap(X, 9, 1))
    result = backend.kmeans(X, 9)
    assert result.inertia < backend.kmeans(X, 9, refine=False).inertia / 2
    oracle.assert_same_partition(result.labels, np.arange(180) % 9)
    oracle.assert_sound(X, result)
    assert_history(result)


@pytest.mark.large
def test_several_centres_move_at_once(backend, start_from):
    X, steps = grid(8, 1280), []
    start_from(trap(X, 64, 8))
    result = backend.kmeans(X, 64, callback=steps.append)
    oracle.assert_same_partition(result.labels, np.arange(1280) % 64)
    assert 0 < sum(step.phase == "refine" for step in steps) < 8


@pytest.mark.large
@pytest.mark.parametrize("refine", ["auto", True])
@pytest.mark.parametrize("twist", ["an outlier", "an offset", "rows of no weight", "copies"])
def test_a_minimum_is_left_despite(backend, start_from, refine, twist):
    X, weights = grid(3, 180), None
    init = trap(X, 9, 1)
    if twist == "an outlier":
        X, init = (np.concatenate((rows, [[1e30, 0]])) for rows in (X, init))
    elif twist == "an offset":
        X, init = X + 1e10, init + 1e10
    elif twist == "rows of no weight":
        X, weights = np.concatenate((X, X * 100)), np.repeat([0.3, 0], 180)
    else:
        X = np.tile(X, (3, 1))
    start_from(init)
    result = backend.kmeans(X, len(init), refine=refine, sample_weight=weights)
    oracle.assert_same_partition(result.labels[:180], np.arange(180) % 9)
    oracle.assert_sound(X, result, weights)


@pytest.mark.large
def test_a_cluster_that_scatters_over_the_others_is_found(backend, start_from, rng, monkeypatch):
    truth = np.repeat(np.arange(9), [150] * 8 + [12])
    means = np.concatenate((3 * rng.normal(size=(8, 40)), np.zeros((1, 40))))
    means *= 18 / np.linalg.norm(means, axis=1, keepdims=True).clip(1)
    X = rng.normal(means[truth])
    monkeypatch.setattr(misfits, "_LEAST_WORK", 0)
    monkeypatch.setattr(splitting, "_CHANCE_ROWS", 1000)  # no split promises anything
    start_from(np.concatenate((means[:8], X[:1])))
    assert len(set(backend.kmeans(X, 9, refine=False).labels[-12:].tolist())) > 3
    result = backend.kmeans(X, 9)
    oracle.assert_same_partition(result.labels, truth)
    assert_array_equal(
        result.centers, xpkmeans.kmeans(X, 9, engine="portable", random_state=0).centers
    )


@pytest.mark.only("cpu")
@pytest.mark.parametrize("seed", range(8))
def test_mixtures_of_unequal_sizes_in_many_columns(backend, seed):
    rng = np.random.default_rng(seed)
    d, spread = [(32, 0.6), (128, 1.0), (384, 1.3), (768, 1.6)][seed % 4]
    truth = np.repeat(np.arange(40), (30 * 10 ** rng.random(40)).astype(int))
    X = rng.normal(rng.normal(size=(40, d))[truth], spread).astype("float32")
    oracle.assert_same_partition(backend.kmeans(X, 40, random_state=seed).labels, truth)


def test_a_start_of_the_callers_is_refined_only_on_request(backend):
    X = grid(2, 60)
    plain = backend.kmeans(X, 4, init=trap(X, 4, 1), refine=False)
    oracle.assert_same_bits(backend.kmeans(X, 4, init=trap(X, 4, 1)), plain)
    refined = backend.kmeans(X, 4, init=trap(X, 4, 1), refine=True)
    oracle.assert_same_partition(refined.labels, np.arange(60) % 4)
    assert refined.inertia < plain.inertia / 2


@pytest.mark.only("cpu", "numpy")
def test_unstructured_rows_get_no_trial(backend, rng, monkeypatch):
    X = rng.random((3000, 32))
    plain = backend.kmeans(X, 20, refine=False)
    monkeypatch.delattr("xpkmeans._algorithm.refinement.search.Search.attempt")
    oracle.assert_same_bits(backend.kmeans(X, 20), plain)


@pytest.mark.large
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_deep_search_betters_the_default(backend, rng, dtype, is_weighted):
    X = (rng.random((150, 3)) * 255).astype(dtype)
    weights = rng.integers(4, size=150) if is_weighted else None
    default = backend.kmeans(X, 12, sample_weight=weights)
    result = backend.kmeans(X, 12, sample_weight=weights, refine=True)
    assert result.inertia < default.inertia
    assert_array_equal(result.distortion[: default.n_iter], default.distortion)
    assert result.converged
    oracle.assert_sound(X, result, weights)
    oracle.assert_means(X, result.labels, result.centers, weights)
    assert_history(result)


@pytest.mark.only("numpy")
@pytest.mark.parametrize("seed", range(3))
def test_the_deep_search_finds_the_best_of_all_partitions(backend, monkeypatch, seed):
    monkeypatch.undo()
    X = np.random.default_rng(seed).random((9, 2))
    members = np.array(list(itertools.product(range(3), repeat=9)))[:, None] == [[0], [1], [2]]
    scores = ((members @ X) ** 2).sum(axis=2) / members.sum(axis=2).clip(1)
    least = (X**2).sum() - scores.sum(axis=1).max()
    assert backend.kmeans(X, 3, refine=True).inertia == pytest.approx(least, rel=1e-12)


@pytest.mark.large
@pytest.mark.parametrize("table", [0, 10**6], ids=["by the engine", "by a table"])
def test_no_row_gains_by_moving_to_its_runner_up(backend, rng, monkeypatch, table):
    monkeypatch.setattr(hartigan, "_SMALL_TABLE", table)
    monkeypatch.setattr(deep, "_MOST_PATIENCE", 0)
    X, weights = rng.random((120, 4)), rng.random(120) + 0.5
    result = backend.kmeans(X, 13, sample_weight=weights, refine=True)
    for row, rival in enumerate(oracle.squared_distances(X, result.centers).argsort()[:, 1]):
        labels = np.where(np.arange(120) == row, rival, result.labels)
        moved = oracle.inertia(X, oracle.means(X, labels, weights), labels, weights)
        assert moved >= result.inertia


@pytest.mark.large
@pytest.mark.parametrize("d", [1, 2])
def test_every_backend_refines_alike(backend, rng, d):
    X, weights = rng.random((200, d)), rng.random(200)
    options = {"sample_weight": weights, "refine": True, "random_state": 3}
    expected = xpkmeans.kmeans(X, 10, device="cpu", engine="portable", **options)
    result = backend.kmeans(X, 10, **options)
    assert_array_equal(result.labels, expected.labels)
    assert_allclose(result.distortion, expected.distortion, rtol=1e-10)


@pytest.mark.large
@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("exponent", [-540, -150, 490])
def test_a_power_of_two_changes_no_refinement(backend, rng, d, exponent):
    X = rng.random((100, d))
    plain = backend.kmeans(X, 8, refine=True)
    scaled = backend.kmeans(np.ldexp(X, exponent), 8, refine=True)
    assert_array_equal(scaled.labels, plain.labels)
    assert scaled.n_iter == plain.n_iter


@pytest.mark.large
@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("k", [1, 2, 5, 6])
def test_hardly_more_distinct_rows_than_clusters(backend, d, k):
    X = np.tile(blobs(6, d), (3, 1))
    result = backend.kmeans(X, k, refine=True)
    oracle.assert_sound(X, result)
    assert (result.inertia == 0) == (k == 6)


@pytest.mark.parametrize("d", [1, 2])
def test_fewer_distinct_rows_than_clusters(backend, d):
    with pytest.warns(RuntimeWarning, match="only 3 distinct") as warnings:
        result = backend.kmeans(np.tile(blobs(3, d), (4, 1)), 5, refine=True)
    assert (result.inertia, len(warnings)) == (0, 1)


@pytest.mark.large
def test_the_callback_sees_each_entry_of_the_distortion(backend, rng):
    X, steps = rng.random((150, 2)), []
    result = backend.kmeans(X, 12, refine=True, callback=steps.append)
    assert [(step.iteration, step.distortion) for step in steps] == [*enumerate(result.distortion)]
    assert [phase for phase, _ in itertools.groupby(s.phase for s in steps)] == ["lloyd", "refine"]


@pytest.mark.large
@pytest.mark.parametrize("phase", ["lloyd", "refine"])
def test_the_callback_ends_the_search(backend, rng, phase):
    X, phases = rng.random((150, 2)), []

    def stop(step):
        phases.append(step.phase)
        return step.phase == phase

    result = backend.kmeans(X, 12, init=X[:12], refine=True, callback=stop)
    assert phases.index(phase) == len(phases) - 1 == result.n_iter - 1
    oracle.assert_sound(X, result)


LINES = {
    "plain": lambda values: values,
    "copies": lambda values: np.round(values * 5),
    "float32": lambda values: values.astype("float32"),
    "an offset": lambda values: values + 1e9,
    "extreme rows": lambda values: np.concatenate(([1e30, -1e25], values[2:])),
    "two far groups": lambda values: values + 1e9 * (np.arange(len(values)) % 2),
}


@pytest.mark.parametrize("shape", LINES)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_one_column_gets_its_optimum(backend, rng, shape, is_weighted):
    values, weights = LINES[shape](rng.normal(size=60)), np.ones(60)
    if is_weighted:
        weights = rng.choice([0, 1e-3, 1, 7], size=60)
    X = values[:, None]
    result = backend.kmeans(X, 7, init=X[-7:], sample_weight=weights, refine=True, max_iter=1)
    assert result.inertia == pytest.approx(best_on_line(values, 7, weights), rel=1e-9)
    oracle.assert_sound(X, result, weights)
    assert_history(result)


@pytest.mark.only("numpy", "strict")
@pytest.mark.parametrize("k", [2, 3, 16, 37])
def test_a_column_that_takes_many_tables(backend, rng, monkeypatch, k):
    monkeypatch.setattr(line, "_TABLE_ELEMENTS", 16)
    values = rng.exponential(size=64) ** 3
    result = backend.kmeans(column(*values), k, init="nearest-mean", refine=True)
    assert result.inertia == pytest.approx(best_on_line(values, k, np.ones(64)), rel=1e-9)
