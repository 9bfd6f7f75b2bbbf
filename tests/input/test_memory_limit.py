"""`memory_limit` holds, from the minimum that its error states."""

import re

import numpy as np
import pytest
from limits import least_limit, working_bytes
from numpy.testing import assert_array_equal
from samples import blobs

from xpkmeans import assign, kmeans

CASES = {
    "given centres": (100_000, 32, 100, {"init": "first"}),
    "empty clusters": (100_000, 4, 20, {"init": "far"}),
    "splits": (100_000, 4, 5, {"init": "far", "on_empty": "split"}),
    "default": (60_000, 16, 40, {"max_iter": 300, "tol": 0.01}),
    "long rows": (4000, 600, 30, {"max_iter": 300, "tol": 0.01}),
    "many centres": (20_000, 8, 1500, {}),
    "samples": (300_000, 32, 20, {"max_iter": 300}),
    "huge k": (12_000, 24, 2100, {"max_iter": 300}),
    "size limits": (150_000, 8, 30, {"max_size": 5200}),
    "parallel": (50_000, 8, 30, {"init": "k-means||", "n_init": 2}),
    "weights": (200_000, 3, 8, {"init": "random", "sample_weight": np.arange(200_000) % 5}),
    "cosine": (50_000, 64, 10, {"init": "nearest-mean", "metric": "cosine"}),
    "portable": (50_000, 16, 60, {"init": "first", "engine": "portable"}),
    "one column": (20_000, 1, 4, {"refine": True}),
}


@pytest.mark.parametrize("room", [1, 3])
@pytest.mark.parametrize(("n", "d", "k", "options"), CASES.values(), ids=CASES)
def test_a_fit_stays_within_the_limit(n, d, k, options, room):
    X = blobs(n, d, k, dtype="float32")
    init = options.get("init", "auto")
    init = {"first": X[:k], "far": X[:k] + 100}.get(init, init)
    options = {"max_iter": 3, "random_state": 0, **options, "init": init}
    expected = kmeans(X, k, **options)  # and Numba compiles, which no limit covers
    limit = room * least_limit(kmeans, X, k, **options)
    kmeans(X, k, memory_limit=limit, **options | {"max_iter": 1})
    used, result = working_bytes(kmeans, X, k, memory_limit=limit, **options)
    assert used <= limit
    assert_array_equal(result.labels, expected.labels)


@pytest.mark.parametrize("on_empty", ["farthest", "split"])
def test_a_repair_among_copies_stays_within_the_limit(on_empty):
    X = blobs(1_000_000, 8, dtype="float32")
    X[np.arange(len(X)) % 10 > 0] = 9  # the farthest row
    options = {"init": [X[0], X[10], X[0] - 99], "max_iter": 2, "on_empty": on_empty}
    limit = least_limit(kmeans, X, 3, **options)
    expected = kmeans(X, 3, **options)
    used, result = working_bytes(kmeans, X, 3, memory_limit=limit, **options)
    assert used <= limit
    assert result.n_relocated
    assert_array_equal(result.labels, expected.labels)


@pytest.mark.parametrize("form", [np.asfortranarray, lambda X: (100 * X).astype(int), np.asarray])
def test_assign_stays_within_the_limit(form):
    X = form(blobs(60_000, 40, 50))
    expected, limit = assign(X, X[:50]), least_limit(assign, X, X[:50])
    used, found = working_bytes(assign, X, X[:50], memory_limit=limit)
    assert used <= limit < X.nbytes / 3
    assert_array_equal(found, expected)


def test_the_stated_minimum_is_the_minimum():
    X = blobs(3000)
    with pytest.raises(ValueError, match="needs at least"):
        kmeans(X, 3, memory_limit=least_limit(kmeans, X, 3) - 1)


def test_a_limit_may_be_written_as_a_float():
    assert kmeans(blobs(), 4, memory_limit=2e9).counts.sum() == 200


@pytest.mark.parametrize("limit", [0, -5, "1GB", True, np.nan])
def test_a_limit_that_is_no_size_is_refused(limit):
    with pytest.raises((TypeError, ValueError), match="memory_limit"):
        kmeans(blobs(), 4, memory_limit=limit)


def test_sums_over_many_orders_of_magnitude_raise_the_minimum_and_keep_to_it():
    X = blobs(3000, 200, 100)
    X[:, 0] *= np.geomspace(1e-300, 1, 3000)
    options = {"init": X[:100], "max_iter": 2}
    with pytest.raises(ValueError, match="needs at least") as caught:
        kmeans(X, 100, memory_limit=least_limit(kmeans, X, 100, **options), **options)
    limit = int(re.search(r"at least (\d+)", str(caught.value))[1])
    expected = kmeans(X, 100, **options)
    used, result = working_bytes(kmeans, X, 100, memory_limit=limit, **options)
    assert used <= limit
    assert_array_equal(result.centers, expected.centers)
