"""The engines, called directly: whatever they cache, each pass must equal a pass from scratch."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, near_ties

from xpkmeans._algorithm.lloyd import Rules, Run, lloyd
from xpkmeans._algorithm.update import MeanRule
from xpkmeans._engines.base import ClusterStats, Lookahead
from xpkmeans._ops.namespace import to_host

pytestmark = pytest.mark.engine

DTYPES = ["float64", "float32", "float16", "bfloat16", "uint8", "int8", "int16", "uint16"]


def rows_of(dtype, n, d):
    return np.clip(50 + 30 * blobs(n, d, 8), 0, 127).astype(dtype)


def assert_stats(engine, stats, X, weights, labels):
    """The statistics are those of `labels` about their own anchors."""
    assert all(field.dtype == engine.data.wide for field in stats)
    stats = ClusterStats(*map(to_host, stats))
    weights = np.ones(len(X)) if weights is None else weights
    member = (labels == np.arange(len(stats.anchors))[:, None]) * weights
    gaps = oracle.wide(X) - stats.anchors[labels]
    assert_array_equal(to_host(engine.labels), labels.astype("int32"), strict=True)
    assert_array_equal(stats.members, np.count_nonzero(member, axis=1))
    assert_allclose(stats.weights, member.sum(axis=1), rtol=1e-12)
    # An empty cluster is allowed no error at all.
    size = member @ (np.abs(gaps) + np.abs(oracle.wide(X))).max(axis=1, keepdims=True)
    assert (np.abs(stats.offsets - member @ gaps) <= 1e-12 * size).all()
    assert_allclose(
        stats.scatter, member @ (gaps**2).sum(axis=1), rtol=1e-9, atol=1e-12 * size.min()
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
        stats, labels = engine.update_labels(backend.put(centers)), oracle.nearest(X, centers)
        assert_stats(engine, stats, X, weights, labels)
        if previous is not None:
            assert float(stats.moved) == np.count_nonzero(labels != previous)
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
def test_given_labels_need_not_be_nearest(backend, rng, weighted):
    X = blobs(300, dtype="float32")
    weights = rng.random(300) if weighted else None
    engine, centers = backend.make_engine(X, weights), backend.put(X[:20])
    arbitrary, nearest = rng.integers(19, size=300, dtype="int32"), oracle.nearest(X, X[:20])
    engine.update_labels(centers)

    stats = engine.set_labels(backend.put(arbitrary), backend.put(X[20:40]))
    assert_array_equal(to_host(stats.anchors), X[20:40])
    assert_stats(engine, stats, X, weights, arbitrary)

    stats = engine.update_labels(centers)
    assert_stats(engine, stats, X, weights, nearest)
    assert float(stats.moved) == np.count_nonzero(nearest != arbitrary)


def test_other_passes_leave_the_state_alone(backend):
    X = blobs(300)
    engine, others = backend.make_engine(X), backend.put(X[50:57])
    engine.update_labels(backend.put(X[:20]))
    engine.costs(others, engine.nearest(others))
    assert_array_equal(to_host(engine.labels), oracle.nearest(X, X[:20]))

    stats = engine.update_labels(backend.put(X[:20]))
    assert_stats(engine, stats, X, None, oracle.nearest(X, X[:20]))
    assert float(stats.moved) == 0


@pytest.mark.parametrize("k", [3, 5, 40])
def test_reset_frees_k_and_keeps_what_was_handed_out(backend, k):
    X = blobs(300)
    engine = backend.make_engine(X)
    engine.update_labels(backend.put(X[:5]))
    labels = engine.labels
    engine.reset()
    stats = engine.update_labels(backend.put(X[-k:]))
    assert_stats(engine, stats, X, None, oracle.nearest(X, X[-k:]))
    assert_array_equal(to_host(labels), oracle.nearest(X, X[:5]))


class Halving:
    """An update rule that no engine could have built in."""

    n_fixed = 0

    def means(self, stats, before):
        return stats.anchors / 2

    def measure(self, stats, centers):
        return centers * 2, stats.members[:5] + 0


@pytest.mark.only("numpy", "strict", "torch", "cupy-standin", "cupy")
def test_an_iteration_applies_the_rule_to_its_pass(backend, rng):
    X = rows_of("float32", 300, 4)
    engine, rule = backend.make_engine(X), Halving()
    for given in journey(X[:6], rng):
        centers = backend.put(given.astype("float32", order="C"))
        labels = oracle.nearest(X, to_host(centers))
        update = engine.iterate(centers, rule, [Lookahead()])
        assert_stats(engine, update.stats, X, None, labels)
        assert_array_equal(to_host(update.centers), to_host(update.stats.anchors) / 2)
        assert_array_equal(to_host(update.errors), to_host(update.stats.anchors))
        assert_array_equal(update.problems, [np.bincount(labels, minlength=6)[:5]])


@pytest.mark.only("cuda-interpreted", "cuda")
def test_a_replayed_iteration_follows_the_callers_centres_and_its_own(backend, rng):
    X = rows_of("float32", 300, 4)
    engine = backend.make_engine(X)
    for given in journey(X[:6], rng):
        centers = backend.put(given.astype("float32", order="C"))
        for _ in range(2):
            update = engine.iterate(centers, MeanRule(engine.data), [Lookahead()])
            assert_stats(engine, update.stats, X, None, oracle.nearest(X, to_host(centers)))
            centers = update.centers


def test_stacked_problems_are_taken_or_refused(backend):
    X = blobs(40)
    data = replace(backend.make_engine(X).data, n_problems=2)
    kind, centers = backend.engine_class(), np.concatenate((X[:3], X[20:23]))
    if kind.takes_stacks:
        expected = [oracle.nearest(X[at : at + 20], X[at : at + 3]) for at in (0, 20)]
        assert_array_equal(to_host(kind(data).nearest(backend.put(centers))), np.ravel(expected))
    else:
        with pytest.raises(ValueError, match="takes one problem, not 2"):
            kind(data)


def test_the_assignment_step_can_be_replaced(backend):
    X, run = blobs(60), Run()
    given = np.arange(60, dtype="int32") // 20
    rules = Rules(9, 0.0, "farthest", assignment=lambda engine, centers: backend.put(given))
    engine = backend.make_engine(X)
    lloyd(engine, backend.put(X[:3]), {0: run}, rules)
    assert (run.converged, len(run.distortion)) == (True, 2)
    assert_array_equal(to_host(engine.labels), given)
    oracle.assert_means(X, given, to_host(run.centers))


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
def test_magnitudes_are_the_largest_and_the_least_but_0(backend, dtype, place):
    X = np.full((backend.rows(70_001), 3), 9, dtype)
    X[place], X[1], X[-2, 1] = 128 if dtype.startswith("u") else -128, 0, 2
    assert to_host(backend.make_engine(X).magnitudes()).tolist() == [[128], [2]]


@pytest.mark.only("numpy")
def test_the_portable_engine_skips_rows_whose_bounds_hold(backend):
    X = blobs(3000, spread=0.01)
    engine = backend.make_engine(X)
    engine.update_labels(X[:4])
    engine.labels[0] = 1  # a search would put this right
    engine.update_labels(X[4:8])
    assert engine.labels[0] == 1
    engine.update_labels(X[7:3:-1])
    assert_array_equal(engine.labels, oracle.nearest(X, X[7:3:-1]))
