"""`assign` with `n_nearest`, and one codebook for a batch."""

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, near_ties

import xpkmeans
from xpkmeans._ops.namespace import to_host

KINDS = {
    "plain": lambda X: X,
    "ties": lambda X: np.round(2 * X),
    "an offset": lambda X: X + 1e7,
    "far halves": lambda X: X + 1e6 * (np.arange(len(X)) % 2)[:, None],
    "float32": lambda X: X.astype("float32"),
    "uint8": lambda X: (40 * X + 100).astype("uint8"),
}


def assert_ranked(X, centers, labels, costs):
    table = oracle.squared_distances(X, centers)
    assert_array_equal(
        labels, table.argsort(axis=1, kind="stable")[:, : labels.shape[1]], strict=False
    )
    assert_allclose(costs, np.take_along_axis(table, labels, 1), rtol=np.finfo(costs.dtype).eps * 4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("k", "m"), [(5, 1), (5, 5), (70, 3)])
def test_the_order_is_exact(backend, kind, k, m):
    X = KINDS[kind](blobs(100 + k, 6))
    labels, costs = backend.assign(X, X[:k], n_nearest=m)
    assert (labels.shape, labels.dtype) == ((len(X), m), np.int32)
    assert_ranked(X, X[:k], labels, costs)
    assert_array_equal((labels[:, 0], costs[:, 0]), backend.assign(X, X[:k]))


@pytest.mark.only("cpu", "numpy")
@pytest.mark.parametrize("m", [2, 16, 150])
@pytest.mark.parametrize("far", [1, 1e9])
def test_near_ties_among_many_centres(backend, rng, m, far):
    centers = rng.normal(size=(333, 40))
    X = near_ties(centers, 700, rng)
    X[5], centers[7] = 1e4, centers[7] * far
    assert_ranked(X, centers, *backend.assign(X, centers, n_nearest=m))


@pytest.mark.engine
@pytest.mark.parametrize("size", [0.01, 1, 1e40])
def test_prices_change_the_order(backend, rng, size):
    X, centers, weights = blobs(150, 9), rng.random((40, 9)), rng.choice([1e-9, 0.2, 1], 150)
    prices = size * rng.random(40) * (rng.random(40) < 0.95)
    found = backend.make_engine(X).rank(
        backend.put(centers), 4, backend.put(prices), backend.put(weights)
    )
    keys = oracle.squared_distances(X, centers) + prices * (1 / weights[:, None])
    assert_array_equal(to_host(found[0]), keys.argsort(axis=1, kind="stable")[:, :4])


def test_an_extreme_row_changes_no_other(backend):
    X, centers = blobs(30, 2), np.array([[1, 0], [0, 1], [0.5, 0.5], [-1e300, 0], [-1e290, 0]])
    X[0] = -1.7e308, 0
    labels, costs = backend.assign(X, centers, n_nearest=5)
    assert_ranked(X[1:], centers[:3], labels[1:, :3], costs[1:, :3])
    assert (labels[1:, 3:] == [4, 3]).all()
    assert labels[0, 0] == 3


def test_cosine(backend):
    X, centers = blobs(40, 3) - 0.5, blobs(6, 3, seed=1) - 0.5
    X[3] = 0
    labels, costs = backend.assign(X, centers, metric="cosine", n_nearest=3)
    unit = [each / np.linalg.norm(each, axis=1, keepdims=True).clip(1e-9) for each in (X, centers)]
    table = 1 - unit[0] @ unit[1].T
    assert_array_equal(labels, table.argsort(axis=1, kind="stable")[:, :3])
    assert_allclose(costs, np.sort(table)[:, :3], atol=1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sparse_rows(rng, dtype):
    X, centers = sp.random_array((200, 300), density=0.03, rng=0), rng.random((20, 300)) / 9
    X, centers = X.astype(dtype), centers.astype(dtype)
    labels, costs = xpkmeans.assign(X, centers, n_nearest=4)
    table = oracle.squared_distances(X.toarray(), centers)
    assert_array_equal(labels, table.argsort(axis=1)[:, :4])
    assert_allclose(costs, np.sort(table)[:, :4], rtol=4096 * np.finfo(dtype).eps)


def test_no_rows_and_bad_arguments():
    assert xpkmeans.assign(np.empty((0, 3)), blobs(5), n_nearest=2)[1].shape == (0, 2)
    with pytest.raises(ValueError, match="n_nearest is 6; it must be from 1 to 5"):
        xpkmeans.assign(blobs(), blobs(5), n_nearest=6)
    with pytest.raises(ValueError, match="X holds nan in row 1"):
        xpkmeans.assign([[0], [np.nan]], [[1], [2]], n_nearest=2)
    with pytest.raises(ValueError, match="leave out n_nearest"):
        xpkmeans.assign(blobs(), blobs(5), n_nearest=2, max_size=99)


@pytest.mark.batches
@pytest.mark.parametrize("n_nearest", [None, 2])
def test_one_codebook_serves_a_batch(backend, n_nearest):
    X, centers = blobs(60).reshape(3, 20, 3), blobs(4, seed=1)
    expected = backend.assign(X, np.stack([centers] * 3), n_nearest=n_nearest)
    for found, right in zip(backend.assign(X, centers, n_nearest=n_nearest), expected, strict=True):
        assert_array_equal(found, right, strict=True)
    fits = (
        xpkmeans.kmeans_batched(backend.put(X), 4, init=init, max_iter=2, **backend.options)
        for init in (centers, np.stack([centers] * 3))
    )
    assert_array_equal(*(fit.to_numpy().centers for fit in fits))
