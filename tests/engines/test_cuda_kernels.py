"""The CUDA engine's own corners: tile edges, the recheck, pruning, and the accumulator."""

import numpy as np
import oracle
import pytest
from backends import Cpu
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, near_ties

from xpkmeans._ops.namespace import to_host

pytestmark = pytest.mark.only("cuda", "cuda-interpreted")


@pytest.fixture
def tiles(backend):
    from xpkmeans._engines.cuda import tiles

    return tiles


@pytest.fixture
def windows_at_any_size(tiles, monkeypatch):
    monkeypatch.setattr(tiles, "should_project", lambda n, width, k: k > 64)


def labeller_of(engine):
    return engine._labeller


def counts_of(engine):
    """(active rows, close rows) of the last step."""
    return to_host(labeller_of(engine)._counters)[:2].tolist()


def streak(n, d, rng, dtype="float32"):
    """Rows along a line."""
    return (rng.normal(size=(n, 1)) * 10 + rng.normal(size=(n, d)) * 0.2).astype(dtype)


@pytest.mark.parametrize(
    ("d", "k"),
    [(1, 17), (4, 64), (5, 65), (17, 129), (49, 257), (65, 70), (129, 300), (256, 3), (257, 66)],
)
def test_shapes_at_the_edges_of_tiles(backend, rng, d, k):
    # Far from the origin of the packing, a padding centre of zeros would be the nearest.
    centers = rng.normal(size=(k, d)) + 5
    X = np.concatenate((near_ties(centers, 70, rng), rng.normal(size=(75, d)) / 10))
    assert_array_equal(backend.assign(X, centers)[0], oracle.nearest(X, centers))


@pytest.mark.parametrize("k", [2, 17, 64])
def test_few_centres_with_the_tiles_for_blackwell(backend, tiles, rng, monkeypatch, k):
    choose = tiles.filtering
    monkeypatch.setattr(tiles, "filtering", lambda d, k, _, windowed: choose(d, k, 100, windowed))
    centers = rng.normal(size=(k, 5)) + 5
    X = np.concatenate((near_ties(centers, 70, rng), rng.normal(size=(75, 5)) / 10))
    assert_array_equal(backend.assign(X, centers)[0], oracle.nearest(X, centers))


def test_very_wide_rows(backend, rng):
    centers = rng.normal(size=(5, 4097))
    X = near_ties(centers, backend.rows(4000) // 20, rng).astype("float32")
    assert_array_equal(backend.assign(X, centers)[0], oracle.nearest(X, centers))


@pytest.mark.parametrize("d", [3, 100, 300])
def test_the_recheck_corrects_the_filter(backend, rng, monkeypatch, d):
    centers = rng.normal(size=(70, d))
    X = near_ties(centers[:2] / 4, 120, rng)
    centers[:2] /= 4
    expected = oracle.nearest(X, centers)
    assert_array_equal(backend.assign(X, centers)[0], expected)
    monkeypatch.setattr("xpkmeans._engines.cuda.labeller.CudaLabeller._recheck", lambda *_: None)
    assert (backend.assign(X, centers)[0] != expected).any()


def test_few_rows_of_plain_data_need_the_recheck(backend):
    X = blobs(400, 32, 8, dtype="float32") + 1000
    X[7] = 1e30
    engine = backend.make_engine(X)
    engine.update_labels(backend.put(X[:8]))
    assert counts_of(engine)[1] < 20


def test_close_rows_in_several_batches(backend, tiles, rng, monkeypatch):
    monkeypatch.setattr(tiles, "marks_shape", lambda n, width, k: (50, 4))
    centers = rng.normal(size=(100, 2))
    X = (centers[rng.integers(100, size=160)] + centers[0]) / 2
    centers[50:] = centers[:50]  # so every row is close
    assert_array_equal(backend.assign(X, centers)[0], oracle.nearest(X, centers))


def test_bounds_skip_rows_after_a_small_move(backend):
    X = blobs(400, 3, 4, spread=0.05, dtype="float32")
    engine = backend.make_engine(X)
    engine.update_labels(backend.put(X[:4]))
    assert counts_of(engine)[0] == 400
    engine.update_labels(backend.put(X[:4] + 0.001))
    assert counts_of(engine)[0] < 20
    assert_array_equal(to_host(engine.labels), oracle.nearest(X, X[:4] + 0.001))


@pytest.mark.usefixtures("windows_at_any_size")
@pytest.mark.parametrize(("d", "dtype"), [(8, "float64"), (20, "float16"), (130, "float32")])
def test_windows_skip_centres_but_no_nearest_one(backend, rng, d, dtype):
    X = streak(600, d, rng, dtype)
    centers = X[:300].astype("float64")
    centers[280:] = centers[:20]  # ties, which the order of positions must not decide
    engine = backend.make_engine(X)
    for move in ("none", "small", "jump", "small"):
        if move == "small":
            centers[20:280] += rng.normal(size=(260, d)) / 100
        if move == "jump":
            centers[30], centers[31] = 1e30, -centers[31]
        engine.update_labels(backend.put(centers))
        assert_array_equal(to_host(engine.labels), oracle.nearest(X, centers))
    low, high = to_host(labeller_of(engine)._pruning.windows)[:5].T
    assert (high - low).min() < 250


@pytest.mark.needs("cpu")
@pytest.mark.usefixtures("windows_at_any_size")
def test_windows_outlast_idle_iterations(backend, rng):
    X = streak(300, 4, rng)
    options = {"init": X[np.arange(80) % 70], "tol": 0}  # a repair comes first
    result = backend.kmeans(X, 80, **options)
    with (cpu := Cpu()).active():
        expected = cpu.kmeans(X, 80, **options)
    assert (result.n_iter, result.n_relocated) == (expected.n_iter, 10)
    assert_array_equal(result.labels, expected.labels)
    assert_array_equal(result.centers, expected.centers)


@pytest.mark.usefixtures("windows_at_any_size")
def test_windows_are_for_data_with_an_axis(backend, rng):
    kinds = []
    for X in (streak(70, 40, rng), rng.normal(size=(70, 40))):
        engine = backend.make_engine(X)
        engine.update_labels(backend.put(X))
        kinds.append(type(labeller_of(engine)._pruning).__name__)
    assert kinds == ["ProjectionPruning", "HamerlyPruning"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sums_do_not_depend_on_the_way_to_a_partition(backend, rng, dtype):
    X = (blobs(150) * 10.0 ** rng.integers(-20, 20, (150, 1))).astype(dtype)
    weights, anchors = rng.random(150), backend.put(X[:5])
    roundabout, direct = backend.make_engine(X, weights), backend.make_engine(X, weights)
    for centers in (X[:5], X[5:10], X[10:15]):
        tally = roundabout.update_labels(backend.put(centers))
    expected = direct.set_labels(roundabout.labels, anchors)
    for field in ("offsets", "scatter", "weights", "members"):
        assert_array_equal(to_host(getattr(tally, field)), to_host(getattr(expected, field)))


@pytest.mark.needs("cpu")
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_a_fit_matches_the_cpu_engines(backend, dtype):
    X = (blobs(backend.rows(50_000), 6, 7) * 40 + 100).astype(dtype)
    result = backend.kmeans(X, 7, max_iter=6)
    with (cpu := Cpu()).active():
        expected = cpu.kmeans(X, 7, max_iter=6)
    assert_array_equal(result.labels, expected.labels)
    assert_allclose(result.centers, expected.centers, rtol=2 * np.finfo(result.centers.dtype).eps)
    assert_allclose(result.distortion, expected.distortion, rtol=1e-11)


def test_a_shape_past_the_limit_is_refused(backend):
    with pytest.raises(ValueError, match=r"X has shape \(1, 1048577\).*engine='portable'"):
        backend.kmeans(np.zeros((1, 2**20 + 1), "uint8"), 1)
