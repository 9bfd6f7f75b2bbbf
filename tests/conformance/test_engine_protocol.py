"""The engines, called directly: whatever they cache, each pass must equal a pass from scratch."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, near_ties

from xpkmeans._engines.base import ClusterStats
from xpkmeans._ops.namespace import to_host

pytestmark = pytest.mark.engine

DTYPES = ["float64", "float32", "float16", "bfloat16", "uint8", "int8", "int16", "uint16"]


def rows_of(dtype, n, d):
    return np.clip(50 + 30 * blobs(n, d, 8), 0, 127).astype(dtype)


def assert_tally(engine, tally, X, weights, labels):
    """The tally holds the moments of `labels` about its own anchors."""
    assert all(field.dtype == engine.data.wide for field in tally)
    tally = ClusterStats(*map(to_host, tally))
    weights = np.ones(len(X)) if weights is None else weights
    member = (labels == np.arange(len(tally.anchors))[:, None]) * weights
    gaps = oracle.wide(X) - tally.anchors[labels]
    assert_array_equal(to_host(engine.labels), labels.astype("int32"), strict=True)
    assert_array_equal(tally.members, np.count_nonzero(member, axis=1))
    assert_allclose(tally.weights, member.sum(axis=1), rtol=1e-12)
    # An empty cluster is allowed no error at all.
    size = member @ (np.abs(gaps) + np.abs(oracle.wide(X))).max(axis=1, keepdims=True)
    assert (np.abs(tally.offsets - member @ gaps) <= 1e-12 * size).all()
    assert_allclose(
        tally.scatter, member @ (gaps**2).sum(axis=1), rtol=1e-9, atol=1e-12 * size.min()
    )


def journey(centers, rng):
    """Centres that creep, rest, jump, swap, coincide, and leave the data and return."""
    centers = oracle.wide(centers)
    yield centers
    for size in (3, 0.3, 1e-3, 0):
        yield (centers := centers + rng.normal(0, size, centers.shape))
    yield np.concatenate((centers[:-1], centers[:1] + 1))
    yield centers[::-1]
    yield np.concatenate((centers[1:2], centers[1:]))
    yield np.concatenate((centers[:1] + 1e6, centers[1:]))
    yield centers


@pytest.mark.parametrize(
    ("dtype", "d", "k", "weighted"),
    [
        *((dtype, 5, 20, False) for dtype in DTYPES),
        ("float32", 1, 2, True),
        ("float32", 70, 130, False),
        ("float32", 20, 40, True),
        ("float64", 40, 70, True),
    ],
)
def test_steps_along_moving_centres(backend, rng, dtype, d, k, weighted):
    X = rows_of(dtype, backend.rows(3000), d)
    weights = rng.random(len(X)) * (rng.random(len(X)) < 0.8) if weighted else None
    engine, previous = backend.make_engine(X, weights), None
    for centers in journey(X[:k], rng):
        centers = centers.astype("float64" if dtype == "float64" else "float32", order="C")
        tally, labels = engine.update_labels(backend.put(centers)), oracle.nearest(X, centers)
        assert_tally(engine, tally, X, weights, labels)
        if previous is not None:
            assert float(tally.moved) == np.count_nonzero(labels != previous)
        previous = labels


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_bounds_allow_for_moves_at_the_level_of_rounding(backend, rng, dtype):
    centers = rng.normal(size=(20, 6)).astype(dtype)
    X = near_ties(oracle.wide(centers), backend.rows(2000), rng).astype(dtype)
    engine = backend.make_engine(X)
    for size in (0, 1e-7, 1e-10, 1e-5, 1e-7):
        centers = centers + rng.normal(0, size, centers.shape).astype(dtype)
        engine.update_labels(backend.put(centers))
        oracle.assert_nearest(X, centers, to_host(engine.labels))


@pytest.mark.parametrize("weighted", [False, True])
def test_adopted_labels_need_not_be_nearest(backend, rng, weighted):
    X = blobs(300, dtype="float32")
    weights = rng.random(300) if weighted else None
    engine, centers = backend.make_engine(X, weights), backend.put(X[:20])
    arbitrary, nearest = rng.integers(19, size=300, dtype="int32"), oracle.nearest(X, X[:20])
    engine.update_labels(centers)

    tally = engine.set_labels(backend.put(arbitrary), backend.put(X[20:40]))
    assert_array_equal(to_host(tally.anchors), X[20:40])
    assert_tally(engine, tally, X, weights, arbitrary)

    tally = engine.update_labels(centers)
    assert_tally(engine, tally, X, weights, nearest)
    assert float(tally.moved) == np.count_nonzero(nearest != arbitrary)


def test_other_passes_leave_the_state_alone(backend):
    X = blobs(300)
    engine, others = backend.make_engine(X), backend.put(X[50:57])
    engine.update_labels(backend.put(X[:20]))
    engine.costs(others, engine.nearest(others))
    assert_array_equal(to_host(engine.labels), oracle.nearest(X, X[:20]))

    tally = engine.update_labels(backend.put(X[:20]))
    assert_tally(engine, tally, X, None, oracle.nearest(X, X[:20]))
    assert float(tally.moved) == 0


@pytest.mark.parametrize("k", [3, 5, 40])
def test_forget_frees_k_and_keeps_what_was_handed_out(backend, k):
    X = blobs(300)
    engine = backend.make_engine(X)
    engine.update_labels(backend.put(X[:5]))
    labels = engine.labels
    engine.reset()
    tally = engine.update_labels(backend.put(X[-k:]))
    assert_tally(engine, tally, X, None, oracle.nearest(X, X[-k:]))
    assert_array_equal(to_host(labels), oracle.nearest(X, X[:5]))


def test_iterating_equals_stepping(backend, rng):
    X = rows_of("float32", 300, 4)
    engine = backend.make_engine(X)
    halve, double = (lambda tally, _: tally.anchors / 2), (lambda tally, centers: centers * 2)
    with engine.iterating(backend.put(X[:6]), halve, double) as iterate:
        for index, given in enumerate(journey(X[:6], rng)):
            centers = backend.put(given.astype("float32", order="C"))
            for is_last in (False, index % 2 == 0):  # the caller's centres, then the engine's own
                labels = oracle.nearest(X, to_host(centers))
                tally, centers, review = iterate(centers, is_last)
                assert_tally(engine, tally, X, None, labels)
                assert_array_equal(to_host(centers), to_host(tally.anchors) / 2)
                assert_array_equal(to_host(review), to_host(tally.anchors))


@pytest.mark.parametrize("dtype", DTYPES)
def test_nearest_and_costs(backend, rng, dtype):
    X, centers = rows_of(dtype, 200, 7), rng.uniform(30, 90, (9, 7))
    engine, labels = backend.make_engine(X), rng.integers(9, size=200, dtype="int32")
    nearest = to_host(engine.nearest(backend.put(centers)))
    assert_array_equal(nearest, oracle.nearest(X, centers).astype("int32"), strict=True)
    costs = to_host(engine.costs(backend.put(centers), backend.put(labels)))
    assert_allclose(costs, oracle.costs(X, centers, labels), rtol=1e-14, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("place", [(0, 0), (-1, -1)])
def test_peak_is_the_largest_magnitude(backend, dtype, place):
    X = np.ones((backend.rows(70_001), 3), dtype)
    X[place] = 128 if dtype.startswith("u") else -128
    peak = to_host(backend.make_engine(X).max_abs())
    assert (peak.shape, peak) == ((), 128)
