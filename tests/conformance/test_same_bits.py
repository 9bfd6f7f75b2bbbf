"""One input and seed give the same centres and labels, bit for bit, on every backend."""

import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

import xpkmeans
from xpkmeans._ops.namespace import ordered_sum, to_host

DTYPES = ["float64", "float32", "float16", "bfloat16", "uint8", "int16"]
KINDS = {
    "blobs": lambda X, rng: 20 * X + 60,
    "ties": lambda X, rng: np.round(2 * X) + 4,
    "heavy tails": lambda X, rng: X * rng.lognormal(0, 9, (len(X), 1)),
    "offset": lambda X, rng: X + 1e5,
    "columns": lambda X, rng: X * np.geomspace(1e-9, 1e9, X.shape[1]),
}


def assert_same_as_numpy(backend, X, k, **options):
    result = backend.kmeans(X, k, **options)
    expected = xpkmeans.kmeans(X, k, device="cpu", engine="portable", random_state=0, **options)
    assert result.centers.tobytes() == expected.centers.tobytes()
    assert_array_equal(result.labels, expected.labels)
    assert_allclose(result.inertia, expected.inertia, rtol=1e-12)
    assert_allclose(result.distortion, expected.distortion, rtol=1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(backend, dtype):
    assert_same_as_numpy(backend, (20 * blobs(300, 5, 7) + 60).astype(dtype), 7, max_iter=6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("dtype", "d", "is_weighted", "metric"),
    [
        ("float64", 3, False, "euclidean"),
        ("float64", 19, True, "euclidean"),
        ("float64", 11, True, "cosine"),
        ("float32", 8, True, "euclidean"),
        ("float32", 133, False, "cosine"),
    ],
)
def test_awkward_rows(backend, rng, kind, dtype, d, is_weighted, metric):
    X = KINDS[kind](blobs(200, d, 5), rng).astype(dtype)
    weights = rng.lognormal(0, 4, 200) * (rng.random(200) < 0.9) if is_weighted else None
    assert_same_as_numpy(backend, X, 6, sample_weight=weights, metric=metric, max_iter=5)


@pytest.mark.parametrize("d", [7, 13, 40])
def test_ties_that_only_the_order_of_a_sum_decides(backend, rng, d):
    centers = rng.permuted(np.tile(rng.random(d), (20, 1)), axis=1)
    X = np.repeat(rng.random((50, 1)), d, axis=1)
    table = ((X[:, None] - centers) ** 2).sum(axis=2)
    labels, costs = backend.assign(X, centers)
    assert len(set(labels.tolist())) > 1
    assert_array_equal(labels, table.argmin(axis=1))
    assert_array_equal(costs, table.min(axis=1))


def test_the_order_of_the_rows_changes_no_bit(backend, rng):
    X, weights, order = (
        blobs(300) * rng.lognormal(0, 3, (300, 1)),
        rng.random(300),
        rng.permutation(300),
    )
    options = {"init": X[:4], "max_iter": 4}
    result = backend.kmeans(X, 4, sample_weight=weights, **options)
    shuffled = backend.kmeans(X[order], 4, sample_weight=weights[order], **options)
    assert_array_equal(shuffled.centers, result.centers)


@pytest.mark.batches
@pytest.mark.parametrize("init", ["auto", "far"])
def test_a_problem_is_the_same_in_a_batch_as_alone(backend, rng, init):
    X = np.stack([KINDS[kind](blobs(60, 3, 4), rng) for kind in KINDS])
    weights = np.concatenate((np.ones((2, 60)), rng.lognormal(0, 2, (3, 60))))
    starts = (
        np.where(np.arange(5)[:, None, None] % 2, X[:, :4], 1e3 + X[:, :4])
        if init == "far"
        else init
    )
    batch = xpkmeans.kmeans_batched(
        backend.put(X), 4, init=starts, sample_weight=weights, random_state=0, **backend.options
    ).to_numpy()
    for p, rows in enumerate(X):
        start = starts[p] if init == "far" else init
        alone = xpkmeans.kmeans(rows, 4, init=start, sample_weight=weights[p], random_state=p)
        assert_array_equal(batch.centers[p], alone.centers)
        assert_array_equal(batch.labels[p], alone.labels)


@pytest.mark.engine
@pytest.mark.parametrize("seed", range(4))
def test_the_limbs_hold_the_exact_sums(backend, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(50, 2)) * rng.lognormal(0, 10 * seed, (50, 2))
    engine, labels = backend.make_engine(X), np.zeros(50, "int32")
    stats = engine.set_labels(backend.put(labels), backend.put(X[:1] / 3))
    limbs = [to_host(limb)[0] for limb in engine.sums()[: engine.grid.offset_limbs]]
    for column, gaps in enumerate((X - to_host(stats.anchors)).T):
        assert sum(Fraction(limb[column]) for limb in limbs) == sum(map(Fraction, gaps))
        assert_allclose(to_host(stats.offsets)[0, column], math.fsum(gaps), rtol=3e-16)


@pytest.mark.only("numpy", "strict", "torch", "cupy-standin", "cupy")
@pytest.mark.parametrize("count", [1, 3, 7, 8, 13, 128, 129, 300])
@pytest.mark.parametrize(("n", "order"), [(1, "C"), (5, "C"), (5, "F"), (600, "C"), (600, "F")])
def test_the_order_of_a_sum(backend, rng, count, n, order):
    terms, whole = rng.lognormal(0, 3, (n, count)), count - count % 8
    lanes = sum((terms[:, at : at + 8] for at in range(0, whole, 8)), np.zeros((n, 8))).T
    pairs = lanes[0::2] + lanes[1::2]
    expected = sum(terms[:, whole:].T, (pairs[0] + pairs[1]) + (pairs[2] + pairs[3]))
    assert_array_equal(to_host(ordered_sum(backend.put(np.asarray(terms, order=order)))), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_one_tiny_value_among_ordinary_ones(backend, dtype):
    X = blobs(100, 9, dtype=dtype)
    X[:, 0] = 0
    X[5, 0] = 1e6 * np.finfo(dtype).smallest_normal
    result = backend.kmeans(X, 4, init=X[:4], tol=0)
    home = result.labels[5]
    assert_allclose(result.centers[home, 0], X[5, 0] / result.counts[home], rtol=1e-6)
    assert_same_as_numpy(backend, X, 4, init=X[:4], tol=0)
