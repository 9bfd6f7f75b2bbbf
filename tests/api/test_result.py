"""What `kmeans` returns, and what its callback receives."""

import dataclasses
import pickle

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from samples import DATA, blobs, column

from xpkmeans import KMeansResult, assign, kmeans, kmeans_batched
from xpkmeans._ops.namespace import to_host


@pytest.fixture
def result():
    return kmeans(column(0, 2, 10, 12, 14), 2, init=column(0, 2), tol=0)


def test_fields(result):
    assert result.centers.tolist() == [[1], [12]]
    assert result.labels.tolist() == [0, 0, 1, 1, 1]
    assert result.counts.tolist() == [2, 3]
    assert result.distortion.tolist() == [83, 10, 10]
    assert (result.inertia, result.n_iter, result.n_relocated) == (10, 3, 0)
    assert result.converged is True


def test_it_unpacks_as_the_originals_outputs(result):
    centers, labels, distortion = result
    assert centers is result.centers
    assert labels is result.labels
    assert distortion is result.distortion


def test_results_and_iterations_are_immutable():
    steps = []
    result = kmeans(column(0, 1), 1, callback=steps.append)
    for value in (result, steps[0]):
        with pytest.raises(dataclasses.FrozenInstanceError):
            value.centers = None


def test_its_repr_is_one_line(result):
    assert repr(result) == (
        "KMeansResult(n=5, d=1, k=2, inertia=10, n_iter=3, converged=True, device='cpu')"
    )


def test_its_pickle_holds_numpy_arrays_and_no_private_name(backend):
    result = backend.native_kmeans(backend.put(column(0, 2, 10)), 2)
    stored = pickle.dumps(result)
    oracle.assert_same_bits(pickle.loads(stored), result.to_numpy())
    for word in (b"xpkmeans._", b"cupy", b"torch", b"array_api"):
        assert word not in stored


def test_a_pickle_of_format_1_still_opens(result):
    stored = pickle.loads((DATA / "result_format_1.pickle").read_bytes())
    oracle.assert_same_bits(stored, result)
    assert repr(stored) == repr(result)


def test_a_pickle_from_the_future_asks_for_an_upgrade(result):
    with pytest.raises(ValueError, match=r"format 999.*upgrade xpkmeans"):
        object.__new__(KMeansResult).__setstate__(result.__getstate__() | {"format": 999})


@pytest.fixture
def batched():
    X = np.stack((column(0, 2, 10, 12, 14), column(5, 0, 1, 2, 1)))
    return kmeans_batched(X, 2, init=X[:, :2], max_iter=2)


def test_a_batchs_fields_have_a_leading_axis(batched):
    centers, labels, distortion = batched
    assert centers.tolist() == [[[1], [12]], [[5], [1]]]
    assert labels.tolist() == [[0, 0, 1, 1, 1], [0, 1, 1, 1, 1]]
    assert [history.tolist() for history in distortion] == [[83, 10], [2, 2]]
    assert batched.counts.tolist() == [[2, 3], [1, 4]]
    assert batched.inertia.tolist() == [10, 2]
    assert batched.n_iter.tolist() == [2, 2]
    assert batched.n_relocated.tolist() == [0, 0]
    assert batched.converged.tolist() == [False, True]
    assert batched.membership()[1].tolist() == [[1, 0, 0, 0, 0], [0, 1, 1, 1, 1]]
    assert repr(batched) == "BatchedKMeansResult(b=2, n=5, d=1, k=2, converged=1/2, device='cpu')"
    assert repr(batched.problem(-1)) == (
        "KMeansResult(n=5, d=1, k=2, inertia=2, n_iter=2, converged=True, device='cpu')"
    )


def test_a_batchs_pickle_of_format_1_still_opens(batched):
    stored = pickle.loads((DATA / "batched_result_format_1.pickle").read_bytes())
    oracle.assert_same_bits(stored, batched)
    assert repr(stored) == repr(batched)
    assert b"xpkmeans._" not in pickle.dumps(batched)


def test_an_iteration_pickled_without_its_problem_still_opens():
    step = pickle.loads((DATA / "iteration_without_problem.pickle").read_bytes())
    assert dataclasses.astuple(step) == ("lloyd", 0, 0, 0.5, 0.5, None)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_result_is_a_model(backend, rng, metric):
    X, weights = blobs(80) - 0.4, rng.random(80)
    result = backend.native_kmeans(backend.put(X), 4, metric=metric, sample_weight=weights)
    labels, host = to_host(result.predict(backend.put(X), **backend.options)), result.to_numpy()
    assert (result.metric, result.columns, labels.tolist()) == (metric, None, host.labels.tolist())
    costs = assign(X, host.centers, metric=metric)[1]
    assert_allclose(result.inertias, np.bincount(labels, costs * weights), rtol=1e-11)
    stored = pickle.loads(pickle.dumps(result))
    assert (stored.metric, stored.inertias.tolist()) == (metric, result.inertias.tolist())


def test_a_batch_is_a_model_too(batched):
    assert batched.inertias.tolist() == [[2, 8], [0, 2]]
    assert batched.problem(1).inertias.tolist() == [0, 2]
    assert batched.predict([[[9]], [[9]]]).tolist() == [[1], [0]]


def test_format_1_gets_its_metric_back():
    stored = pickle.loads((DATA / "result_format_1.pickle").read_bytes())
    assert (stored.metric, stored.columns, stored.inertias) == ("euclidean", None, None)
    assert stored.predict([[9]]).tolist() == [1]
    assert pickle.loads((DATA / "cosine_result_format_1.pickle").read_bytes()).metric == "cosine"


def test_a_pickle_of_format_2_still_opens():
    stored = pickle.loads((DATA / "result_format_2.pickle").read_bytes())
    assert (stored.columns, stored.inertias.tolist(), stored.is_limited) == (("a",), [2, 8], False)
