"""The kernels may take over at any pass, and no bit of the result shows when."""

import itertools

import kernels
import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from limits import least_limit
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

import xpkmeans
from xpkmeans._kernels.loader import loader

pytestmark = pytest.mark.needs("cpu")

X = blobs(900, 11, 9)
WEIGHTS = np.random.default_rng(0).random(900) ** 3
SPARSE = sp.csr_array(np.where(X > 0.8, X, 0))
WIDE = sp.random_array((200, 4300), density=0.01, rng=0).tocsr()
CASES = {
    "default": (X, 12, {}),
    "tiny": (X[:200], 4, {}),
    "float32": (X.astype("float32"), 12, {"n_init": 2, "init": "k-means||"}),
    "uint8": ((60 * X + 90).astype("uint8"), 12, {"sample_weight": WEIGHTS}),
    "cosine": (X, 12, {"metric": "cosine"}),
    "far start": (X, 12, {"init": X[:12] + 1e6, "on_empty": "split"}),
    "deep": (X[:80], 4, {"refine": True}),
    "sparse": (SPARSE, 12, {"sample_weight": WEIGHTS}),
    "wide sparse": (WIDE.astype("float32"), 4, {"metric": "cosine"}),
}


def with_kernels_after(n_questions, call, monkeypatch):
    """The outcome of `call`, and how often it asked whether the kernels are ready."""
    count = itertools.count()
    monkeypatch.setattr(loader, "is_ready", lambda variant: next(count) >= n_questions)
    return call(), next(count)


@pytest.mark.parametrize(("rows", "k", "options"), CASES.values(), ids=CASES)
def test_a_fit_is_the_same_wherever_they_take_over(rows, k, options, monkeypatch):
    def fit():
        return xpkmeans.kmeans(rows, k, random_state=0, device="cpu", **options)

    expected, n_questions = with_kernels_after(np.inf, fit, monkeypatch)
    assert expected.engine == "portable"
    for moment in sorted({0, 1, 2, *np.linspace(0, n_questions - 1, 9, dtype=int)}):
        result, _ = with_kernels_after(moment, fit, monkeypatch)
        assert result.engine == "cpu" or moment > n_questions / 3  # the last may come from samples
        oracle.assert_same_bits(result, expected)


def test_chunks_take_over_one_by_one(monkeypatch):
    rows, options = blobs(5000, 5, 9), {"random_state": 0, "device": "cpu"}
    expected = xpkmeans.kmeans(rows, 9, **options)
    options["memory_limit"] = least_limit(xpkmeans.kmeans, rows, 9, **options) + 200_000
    for moment in (3, 40, 90):
        result, _ = with_kernels_after(
            moment, lambda: xpkmeans.kmeans(rows, 9, **options), monkeypatch
        )
        assert_array_equal(result.centers, expected.centers)
        assert_array_equal(result.labels, expected.labels)


@pytest.mark.parametrize("rows", [X, X.astype("float32"), SPARSE], ids=["64", "32", "sparse"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_model_is_the_same_with_and_without_them(rows, metric):
    def outputs():
        model = xpkmeans.MiniBatchKMeans(9, batch_size=200, metric=metric, random_state=0)
        model.fit(rows, sample_weight=WEIGHTS * (SPARSE.count_nonzero(axis=1) > 0))
        found = xpkmeans.assign(rows, model.cluster_centers_, metric=metric)
        return (
            model.cluster_centers_,
            model.predict(rows),
            model.score(rows),
            model.transform(rows),
            *found,
        )

    with kernels.never_ready():
        expected = outputs()
    for found, right in zip(outputs(), expected, strict=True):
        assert_array_equal(found, right, strict=True)


def test_a_table_of_distances_is_the_same_on_any_threads(monkeypatch):
    monkeypatch.setattr("xpkmeans._runtime.cores.usable_cores", lambda: 3)
    rows, model = blobs(40_000, 11, 9), xpkmeans.KMeans(9, random_state=0).fit(X)
    table = model.transform(rows)
    assert_allclose(table**2, oracle.squared_distances(rows, model.cluster_centers_), rtol=1e-9)
    assert_array_equal(model.set_params(n_threads=1).transform(rows), table)
