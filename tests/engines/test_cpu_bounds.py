"""The CPU engine's filters, bounds and running sums, on every path that its layouts can take."""

import tracemalloc

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from xpkmeans._engines.cpu import CpuEngine, accumulator, quantiser, tuning
from xpkmeans._engines.cpu.tuning import PANEL, SearchLayout
from xpkmeans._ops.data import Data
from xpkmeans._runtime.cores import thread_limit

pytestmark = pytest.mark.needs("cpu")

N, K = 1001, 3 * PANEL + 5
LAYOUTS = {
    "all centres": SearchLayout(False, 4 * PANEL, True, 96),
    "all centres, with neighbours": SearchLayout(False, 4 * PANEL, True, 96),
    "a bound a panel": SearchLayout(True, PANEL, True, 96),
    "shared bounds, points packed anew": SearchLayout(True, 3 * PANEL, False, 96),
}
DATA = {
    "noise": lambda X: X,
    "ties": np.round,
    "duplicates": lambda X: X[np.arange(N) % 70],
    "offset": lambda X: X + 1e6,
    "far halves": lambda X: X + 1e6 * np.sign(X[:, :1]),
    "outliers": lambda X: X * np.where(np.arange(N) % 500, 1, 1e100)[:, None],
    "every scale": lambda X: X * np.geomspace(1e-30, 1e30, N)[np.argsort(X[:, 0]), None],
    "tiny": lambda X: X * 1e-120,
    "mostly one row": lambda X: X * (np.arange(N) % 16 == 5)[:, None] * 1e-30,
}


def engine_on(X, weights=None, **options):
    return CpuEngine(Data(X, weights, np, "cpu", X.dtype, np.float64, **options))


@pytest.fixture(params=LAYOUTS)
def layout(request, monkeypatch):
    monkeypatch.setattr(tuning, "choose_layout", lambda *shape: LAYOUTS[request.param])
    monkeypatch.setattr("xpkmeans._engines.cpu.engine.should_filter", lambda *shape: True)
    monkeypatch.setattr(tuning, "should_group", lambda *shape: True)
    monkeypatch.setattr(
        tuning, "should_find_neighbours", lambda *shape: "neighbours" in request.param
    )


@pytest.fixture(params=["as they prove fit", "integers", "products", "differences"])
def coordinates(request, monkeypatch):
    """Except in the first case, the quantiser stays however coarse it proves."""
    if request.param != "as they prove fit":
        monkeypatch.setattr(tuning, "recheck_allowance", lambda d, k: np.inf)
    if request.param == "products":
        monkeypatch.setattr(quantiser, "MULTIPLIES_PAIRS", False)
    if request.param == "differences":
        monkeypatch.setattr(
            quantiser.Calibration,
            "fastest_for",
            lambda self, centers: quantiser.difference_quantiser(self.floats, centers.shape[1]),
        )


def wander(X, rng):
    """Centres that creep, rest, jump onto rows and each other, and fly off and back."""
    centers = X[:K].copy()
    for turn in range(14):
        yield centers
        centers = centers + (X[rng.integers(N, size=K)] - centers) * 0.1 ** (1 + turn % 5)
        if turn % 4 == 1:
            yield centers
            centers[rng.integers(K, size=2)] = X[rng.integers(N)]
        if turn % 6 == 2:
            yield centers * np.where(np.arange(K) % 20, 1, 10.0 ** (3 * turn - 5))[:, None]


def assert_bounds_hold(engine, centers):
    state = engine._labeller
    space, used, book = state._workspaces[0], state._quantiser, state._book
    blocks, rows = np.divmod(np.arange(N), len(space.lowest))
    distances = np.sqrt(oracle.squared_distances(engine.data.X, centers))
    distances *= used.scale * float(used.gain)
    own = np.arange(N), engine.labels
    assert (space.upper[blocks, rows] >= distances[own]).all()
    distances[own] = np.inf
    assert (space.lower[blocks, :, rows][:, book.group_at[book.slot_of]] <= distances).all()


@pytest.mark.usefixtures("layout", "coordinates")
@pytest.mark.parametrize("d", [3, 21])
@pytest.mark.parametrize("kind", DATA)
def test_bounds_hold_and_labels_are_exact_however_centres_move(kind, d, rng):
    X = DATA[kind](rng.normal(size=(N, d)))
    engine = engine_on(X)
    for turn, centers in enumerate(wander(X, rng)):
        expected = oracle.nearest(X, centers)
        assert_array_equal(
            engine.update_labels(centers).members, np.bincount(expected, minlength=K)
        )
        assert_array_equal(engine.labels, expected)
        assert_array_equal(engine.nearest(centers), expected)
        assert_bounds_hold(engine, centers)
        if turn % 5 == 4:
            engine.set_labels(np.where(np.arange(N) % 7, expected, turn).astype(np.int32), centers)


@pytest.mark.usefixtures("layout")
@pytest.mark.parametrize("scale", [1, 1e-19])
def test_centres_near_the_origin_get_a_larger_scale_and_stay_exact(scale, rng, monkeypatch):
    monkeypatch.setattr(tuning, "recheck_allowance", lambda d, k: np.inf)
    X, centers = rng.normal(size=(N, 90)), rng.normal(size=(K, 90)) / 50
    X[::2] /= 2
    X, centers = (X * scale).astype("f4"), (centers * scale).astype("f4")
    engine, scales = engine_on(X), []
    for given in (X[-K:], centers, centers * 1.01, centers + 1e-4 * scale, centers * 30):
        engine.update_labels(given)
        assert_array_equal(engine.labels, oracle.nearest(X, given))
        assert_array_equal(engine.nearest(given), engine.labels)
        assert_bounds_hold(engine, given)
        scales.append(engine._labeller._quantiser.center_scale)
    assert (scales[1] > 2) == quantiser.MULTIPLIES_PAIRS


@pytest.mark.usefixtures("layout")
def test_near_ties_between_centres_near_the_origin_are_decided_exactly(rng, monkeypatch):
    monkeypatch.setattr(tuning, "recheck_allowance", lambda d, k: np.inf)
    centers, X = rng.normal(size=(2, 40)) / 10, rng.normal(size=(20_000, 40))
    across = centers[1] - centers[0]
    X -= np.outer((X - centers.mean(axis=0)) @ across / (across @ across), across)
    X += np.outer(rng.normal(size=len(X)) * np.geomspace(1e-9, 1e-1, len(X)), across)
    centers = np.concatenate((centers, np.repeat(centers[:1], K - 2, axis=0) + across * -3))
    assert_array_equal(engine_on(X).nearest(centers), oracle.nearest(X, centers))


@pytest.mark.parametrize("d", [1, 2, 7, 8, 21, 128, 131])
@pytest.mark.parametrize("kind", ["noise", "ties"])
def test_without_a_filter_labels_and_costs_have_the_same_bits(kind, d, rng, monkeypatch):
    X, outcomes = DATA[kind](rng.normal(size=(N, d))), []
    for filters in (True, False):
        monkeypatch.setattr("xpkmeans._engines.cpu.engine.should_filter", lambda *_, r=filters: r)
        engine = engine_on(X)
        moved = [float(engine.update_labels(centers).moved) for centers in (X[:K], X[:K] * 0.9)]
        outcomes.append((moved, engine.labels, *engine.assign(X[-K:] / 3)))
    for filtered, unfiltered in zip(*outcomes, strict=True):
        assert_array_equal(filtered, unfiltered)


@pytest.mark.parametrize(("offset", "factor"), [(0, 1), (1e4, -1)])
def test_far_groups_are_scored_by_differences(offset, factor, rng):
    X = rng.normal(size=(5000, 21))
    X += offset * np.sign(X[:, :1])
    engine = engine_on(X)
    engine.update_labels(X[:K])
    assert np.sign(engine._labeller._quantiser.bound.factor) == factor
    assert_array_equal(engine.labels, oracle.nearest(X, X[:K]))


@pytest.mark.usefixtures("layout", "coordinates")
def test_bounds_do_spare_rows_a_search(rng):
    centers = rng.normal(size=(K, 8))
    X = centers[np.arange(N) % K] + rng.normal(size=(N, 8)) / 100
    engine = engine_on(X)
    engine.update_labels(centers)
    engine.labels[:] = (engine.labels + 1) % K  # a search would put these right
    wrong = engine.labels.copy()
    engine.update_labels(centers + 0.001)
    assert_array_equal(engine.labels, wrong)


@pytest.mark.parametrize("knows_neighbours", [False, True])
def test_neighbours_spare_rows_a_search_when_a_far_centre_moves(knows_neighbours, rng, monkeypatch):
    monkeypatch.setattr(tuning, "should_find_neighbours", lambda *shape: knows_neighbours)
    centers = np.stack((np.arange(20.0), np.zeros(20)), axis=1)
    X = centers[np.arange(20_000) % 20] + rng.normal(size=(20_000, 2)) / 100
    engine = engine_on(X)
    engine.update_labels(centers)
    engine.labels[0] = 1  # a search would put this right
    centers[-1, 1] = 3
    engine.update_labels(centers)
    assert engine.labels[0] == knows_neighbours


@pytest.mark.parametrize("spare_per_row", [0, 10, 30, 200])
@pytest.mark.parametrize(("d", "k"), [(3, 20), (40, 400)])
def test_spare_bytes_limit_the_memory_and_change_no_label(d, k, spare_per_row, rng):
    X = rng.normal(size=(100_000, d))
    free, limited = engine_on(X), engine_on(X, spare_bytes=spare_per_row * len(X))
    for centers in (X[:k], X[:k] * 0.9):
        free.update_labels(centers)
    engine_on(X[:5000], spare_bytes=0).update_labels(centers)  # compile
    tracemalloc.start()
    for centers in (X[:k], X[:k] * 0.9):
        limited.update_labels(centers)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (18 + spare_per_row) * len(X) + 64 * k * d + 300_000 * thread_limit()
    assert_array_equal(limited.labels, free.labels)


@pytest.mark.usefixtures("layout", "coordinates")
def test_assign_is_exact_beside_rows_that_are_far_or_not_finite(rng):
    X = rng.normal(size=(N, 21))
    centers, spoilt = X[-K:].copy(), np.arange(0, 64, 8)
    X[1::100] *= 50
    X[spoilt, 3] = [np.nan, np.inf, -np.inf, 1e300] * 2
    labels, costs = engine_on(X).assign(centers)
    assert_array_equal(np.flatnonzero(~np.isfinite(costs)), spoilt)
    assert set(labels[spoilt]) <= set(range(K))
    X, labels, costs = (np.delete(each, spoilt, axis=0) for each in (X, labels, costs))
    assert_array_equal(labels, oracle.nearest(X, centers))
    assert_allclose(costs, ((X - centers[labels]) ** 2).sum(axis=1), rtol=1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("extreme", ["row", "weight"])
def test_sums_recover_from_an_extreme_visitor(extreme, dtype, rng):
    X, weights = rng.normal(size=(N, 2)).astype(dtype), np.ones(N)
    X[0] = (1e30 if extreme == "row" else 50), 0
    weights[1:] = 1e-40 if extreme == "weight" else 1
    engine = engine_on(X, weights)
    engine.update_labels(np.array([[0, 0], -X[0]]))
    tally = engine.update_labels(np.array([[0, 0], X[0]]))
    assert_allclose(
        tally.weights[0], weights[1:].sum(), rtol=1e-14 if dtype is np.float64 else 1e-13
    )
    mean = tally.anchors[0] + tally.offsets[0] / tally.weights[0]
    assert_allclose(mean, X[1:].mean(axis=0, dtype=np.float64), atol=1e-15)


def test_sums_of_many_rows_in_many_rounds_keep_every_bit(monkeypatch):
    monkeypatch.setattr(accumulator, "ROUND_VALUES", 300_007)
    tally = engine_on(np.full((2_000_000, 1), 0.1)).update_labels(np.zeros((1, 1)))
    assert_allclose(tally.offsets / tally.weights, 0.1, rtol=2.0**-51)
