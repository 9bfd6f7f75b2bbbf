"""`n_threads`, threadpoolctl and a container's quota limit every call."""

import os
import threading

import dask.array as da
import fresh
import joblib
import numpy as np
import pytest
import threadpoolctl
from samples import blobs

import xpkmeans
from xpkmeans._engines.cpu import CpuEngine
from xpkmeans._input.placement import is_faster_on_gpu
from xpkmeans._runtime import cores

pytestmark = pytest.mark.needs("cpu")

X = blobs(30_000, 8, 5)
OPTIONS = {"device": "cpu", "max_iter": 2}
CALLS = {
    "kmeans": lambda **limit: xpkmeans.kmeans(X, 5, **OPTIONS, **limit),
    "assign": lambda **limit: xpkmeans.assign(X, X[:5], device="cpu", **limit),
    "batch": lambda **limit: xpkmeans.kmeans_batched(X[None], 5, **OPTIONS, **limit),
    "dask": lambda **limit: xpkmeans.kmeans(da.from_array(X, (15_000, 8)), 5, **OPTIONS, **limit),
    "KMeans": lambda **limit: xpkmeans.KMeans(5, **OPTIONS, **limit).fit(X).predict(X),
    "MiniBatchKMeans": lambda **limit: xpkmeans.MiniBatchKMeans(5, **OPTIONS, **limit).fit(X),
    "partial_fit": lambda **limit: xpkmeans.MiniBatchKMeans(5, **OPTIONS, **limit).partial_fit(X),
}


@pytest.fixture
def limits(monkeypatch):
    """The threads that each engine was allowed, on a machine of eight cores."""
    seen, start = set(), CpuEngine.__init__

    def recording(self, data):
        seen.add(cores.thread_limit())
        start(self, data)

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(cores, "usable_cores", lambda: 8)
    monkeypatch.setattr(CpuEngine, "__init__", recording)
    return seen


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize(("n_threads", "expected"), [(None, 8), (3, 3), (99, 8)])
def test_n_threads_reaches_the_engine(limits, call, n_threads, expected):
    call(n_threads=n_threads)
    assert limits == {expected}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_threadpoolctl_reaches_the_engine(limits, call):
    with threadpoolctl.threadpool_limits(3):
        call()
    assert limits == {3}
    assert cores.thread_limit() == 8


def threads_after_a_fit(n_threads):
    cores.usable_cores = lambda: 8
    xpkmeans.kmeans(blobs(200_000, 8, 7), 20, **OPTIONS, n_threads=n_threads)
    return threading.active_count()


@pytest.mark.parametrize("n_threads", [1, 3])
def test_no_more_threads_are_started(n_threads):
    assert fresh.call(threads_after_a_fit, n_threads) == n_threads


def blas_threads():
    pools = threadpoolctl.threadpool_info()
    return [
        pool["num_threads"]
        for pool in pools
        if "numpy" in pool["filepath"] and pool["user_api"] == "blas"
    ]


def test_the_blas_is_limited_for_the_call_alone_even_if_it_fails():
    def fail(step):
        raise KeyError(blas_threads())

    with threadpoolctl.threadpool_limits(2, "blas"):
        with pytest.raises(KeyError) as caught:
            xpkmeans.kmeans(X, 5, engine="portable", device="cpu", n_threads=1, callback=fail)
        assert (caught.value.args[0], blas_threads()) == ([1], [2])


def test_a_quota_holds_for_threads_and_for_the_choice_of_device(monkeypatch):
    rows = np.broadcast_to(np.float32(0), (10**6, 128))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(128), raising=False)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 4)  # it reads the cgroup's files
    assert cores.thread_limit() == 4
    assert is_faster_on_gpu(rows, 256, 25)
