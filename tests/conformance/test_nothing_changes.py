"""Nothing of the caller's changes, during a call or after it."""

import pickle
import random

import numpy as np
import oracle
import pytest
import threadpoolctl
from numpy.testing import assert_array_equal
from samples import blobs

from xpkmeans._ops.namespace import to_host


@pytest.mark.parametrize("scale", [1, 1e200])
@pytest.mark.parametrize("on_empty", ["farthest", "split"])
def test_arguments_keep_their_values(backend, rng, scale, on_empty):
    originals = blobs() * scale, blobs(4) * [[1], [1], [1], [1000]] * scale, rng.random(200)
    X, init, weights = arguments = [backend.put(values.copy()) for values in originals]
    result = backend.native_kmeans(X, 4, init=init, sample_weight=weights, on_empty=on_empty)
    backend.native_assign(X, init)
    assert result.n_relocated
    for argument, original in zip(arguments, originals, strict=True):
        assert_array_equal(to_host(argument), original)


def test_results_share_no_memory_with_arguments(backend):
    X = backend.put(np.eye(3))
    result = backend.native_kmeans(X, 3, init=X)
    result.centers[...] = 7
    assert_array_equal(to_host(X), np.eye(3))


def test_a_later_call_leaves_an_earlier_result_alone(backend):
    X = backend.put(blobs())
    result = backend.native_kmeans(X, 4, init="random", max_iter=3, random_state=0)
    before = pickle.loads(pickle.dumps(result))
    backend.native_kmeans(X, 4, init="random", max_iter=3, random_state=1)
    oracle.assert_same_bits(result.to_numpy(), before)


@pytest.mark.parametrize("random_state", [None, 3])
def test_global_state_stays(backend, random_state):
    def state():
        limits = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        legacy = pickle.dumps(np.random.get_state())  # noqa: NPY002
        return random.getstate(), legacy, np.geterr(), limits

    backend.kmeans(blobs(), 4, max_iter=1)  # loads whatever libraries have thread pools
    before = state()
    backend.kmeans(blobs(), 4, max_iter=2, random_state=random_state)
    assert state() == before


def test_numpy_set_to_raise_does_not_break_a_fit(backend):
    X = blobs(dtype="float32")
    X[0], X[1] = 1e30, 1e-30
    with np.errstate(all="raise"):
        result = backend.kmeans(X, 4, max_iter=3)
        labels, _ = backend.assign(X, X[1:4])
    oracle.assert_sound(X, result)
    oracle.assert_nearest(X, X[1:4], labels)
