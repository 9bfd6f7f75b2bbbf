"""Dask arrays: on the local schedulers, and on a cluster on loopback whose workers may die."""

import gc
import os
import pickle
import signal
import sys
import time
from unittest import mock

import dask
import dask.array as da
import distributed
import numpy as np
import oracle
import pytest
from backends import BACKENDS, cupy_standin
from limits import least_limit
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

from xpkmeans import assign, kmeans
from xpkmeans._algorithm.sampling import sample_sizes
from xpkmeans._engines.sharded import cluster
from xpkmeans._input import budget

X = blobs(6000, 6, 12)
START = {"init": X[:12], "tol": 0, "max_iter": 16}


def assert_same_fit(result, expected):
    assert isinstance(result.labels, da.Array)
    assert type(result.centers) is type(result.counts) is np.ndarray
    assert_array_equal(result.labels.compute(), expected.labels, strict=True)
    assert_array_equal(result.counts, expected.counts)
    assert_allclose(result.centers, expected.centers, rtol=1e-12)
    assert_allclose(result.distortion, expected.distortion, rtol=1e-12)


def chunked(rows=X, size=2000):
    return da.from_array(rows, (size, -1))


FORMS = {
    "one chunk": lambda: chunked(size=-1),
    "uneven and empty": lambda: da.from_array(X, ((0, 1, 4000, 0, 1999), (6,))),
    "chunked columns": lambda: da.from_array(X, (2500, 4)),
    "unknown sizes": lambda: (both := chunked(np.concatenate((X, X + 99))))[both[:, 0] < 50],
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_chunks_give_the_in_memory_fit(form):
    rows = form()
    chunks = str(rows.chunks)
    options = {"random_state": 0, "tol": 1e-3}
    result = kmeans(rows, 12, **options)
    assert_same_fit(result, kmeans(X, 12, **options))
    assert (result.engine, result.device, str(rows.chunks)) == ("cpu", "cpu", chunks)


def test_many_chunks_and_large_centres(monkeypatch):
    monkeypatch.setattr(cluster, "BRANCHES", 2)
    monkeypatch.setattr(cluster, "_INLINE_BYTES", 0)
    options = {"random_state": 0, "max_iter": 3}
    assert_same_fit(kmeans(chunked(size=1300), 12, **options), kmeans(X, 12, **options))


@pytest.mark.parametrize("form", [np.asarray, lambda weights: da.from_array(weights, 1700)])
def test_weights_may_be_chunked_otherwise(form):
    weights = np.arange(6000) % 4
    result = kmeans(chunked(), 12, sample_weight=form(weights), **START)
    assert_same_fit(result, kmeans(X, 12, sample_weight=weights, **START))
    weights[5000] = -1
    with pytest.raises(ValueError, match=r"sample_weight is -1\.0 in row 5000"):
        kmeans(chunked(), 12, sample_weight=form(weights))


def test_assign_is_lazy_in_the_same_chunks():
    for found, expected in zip(assign(chunked(), chunked()[:5]), assign(X, X[:5]), strict=True):
        assert found.chunks == chunked().chunks[:1]
        assert_array_equal(found.compute(), expected, strict=True)


def test_a_result_pickles_whole():
    result = kmeans(chunked(), 12, **START)
    assert_array_equal(pickle.loads(pickle.dumps(result)).labels, result.labels.compute())
    assert_array_equal(result.membership().sum(axis=1), result.counts)


def test_chunks_are_computed_once_unless_a_limit_forbids_keeping_them():
    made = []
    rows = chunked().map_blocks(lambda block: made.append(1) or block, meta=X[:0])
    expected = kmeans(X, 12, **START)
    assert_same_fit(kmeans(rows, 12, **START), expected)
    assert len(made) == 3
    limit = least_limit(kmeans, rows, 12, **START)
    assert_same_fit(kmeans(rows, 12, memory_limit=limit, **START), expected)
    assert len(made) > 3 * expected.n_iter


def test_by_default_no_more_chunks_are_kept_than_the_memory_holds(monkeypatch):
    monkeypatch.setattr(budget, "_READ_SPARE_BYTES", 0)
    monkeypatch.setattr(distributed.system, "MEMORY_LIMIT", 2 * X.nbytes)  # room for one of three
    made = []
    rows = chunked().map_blocks(lambda block, block_id: made.append(block_id) or block, meta=X[:0])
    assert_same_fit(kmeans(rows, 12, **START), kmeans(X, 12, **START))
    assert made.count((0, 0)) == 1 < made.count((2, 0))


def test_the_local_scheduler_needs_no_distributed(monkeypatch):
    monkeypatch.setattr(budget, "_READ_SPARE_BYTES", X.nbytes)
    monkeypatch.delitem(sys.modules, "distributed")
    monkeypatch.setitem(sys.modules, "distributed.system", None)
    assert_same_fit(kmeans(chunked(), 12, **START), kmeans(X, 12, **START))


def test_host_chunks_beyond_the_memory_of_the_gpu_are_not_kept_there():
    rows, capacity = blobs(40_000, 48, 5), 8 << 20
    options = {"init": rows[:5], "max_iter": 3}
    assert rows.nbytes > capacity
    with dask.config.set(scheduler="synchronous"), cupy_standin.installed(capacity=capacity):
        result = kmeans(chunked(rows, 1000), 5, device="cuda", **options)
        assert_same_fit(result, kmeans(rows, 5, device="cpu", **options))


def test_only_sums_and_a_few_rows_travel(monkeypatch):
    rows, sent, on_host = blobs(200_000, 2, 6, spread=0.05), [], cluster._on_host
    monkeypatch.setattr(cluster, "_on_host", lambda value: sent.append(value) or on_host(value))
    for init in ("auto", rows[:6] + 50):
        kmeans(chunked(rows, 100_000), 6, init=init, random_state=0, max_iter=20)
    sizes = [value.size for value in sent if isinstance(value, np.ndarray)]
    assert sum(sizes) < sample_sizes(*rows.shape, 6)[-1] * 2 + 5000 < rows.size / 5


@pytest.mark.parametrize("fault", ["twice", "pickled"])
def test_tasks_that_run_twice_or_elsewhere_change_no_bit(monkeypatch, fault):
    expected, perform = kmeans(chunked(), 12, **START).to_numpy(), cluster._perform
    rng, cloudpickle = np.random.default_rng(0), distributed.protocol.pickle

    def faulty(*arguments):
        if rng.random() < 0.4 and fault == "twice":
            perform(*arguments)
        elif rng.random() < 0.4 and fault == "pickled":
            arguments = cloudpickle.loads(cloudpickle.dumps(arguments))
        return perform(*arguments)

    monkeypatch.setattr(cluster, "_perform", faulty)
    with dask.config.set(scheduler="synchronous"):
        oracle.assert_same_bits(kmeans(chunked(), 12, **START).to_numpy(), expected)


def test_a_lost_reset_changes_nothing(monkeypatch):
    """Nothing waits for that task, so a cluster may drop it."""
    monkeypatch.setattr(cluster.Shard, "reset", lambda self: None)
    with BACKENDS["dask"]().active():
        engine = BACKENDS["dask"]().make_engine(X)
        engine.update_labels(X[:40])
        engine.reset()
        engine.set_labels(engine.nearest(X[:3]), X[:3])
        stats = engine.update_labels(X[3:6])
    assert_array_equal(stats.members, np.bincount(oracle.nearest(X, X[3:6])))


@pytest.mark.only("cupy-standin", "cupy", "cuda")
def test_cupy_chunks_stay_on_the_gpu(backend):
    with dask.config.set(scheduler="synchronous"):
        rows = chunked().map_blocks(backend.put, meta=backend.put(X[:0]))
        result = kmeans(rows, 12, **START, **backend.options)
        labels = [block.compute().get() for block in result.labels.to_delayed()]
    assert (result.engine, result.device) == (backend.engine, "cuda")
    assert type(result.centers) is type(result.labels._meta) is type(rows._meta)
    assert_array_equal(np.concatenate(labels), kmeans(X, 12, device="cpu", **START).labels)
    if hasattr(backend, "machine"):
        assert sorted(backend.machine.reads)[-len(labels) - 1] <= 12 * 6


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (lambda: chunked().map_blocks(lambda block: block[:5]), r"but it is \(5, 6\)"),
        (lambda: chunked().map_blocks(np.copy, dtype="float32"), "float32, but it is .* float64"),
        (lambda: da.ma.masked_equal(chunked(), X[4500, 2]), "masked value in row 4500"),
    ],
)
def test_a_bad_chunk_is_named(rows, message):
    with pytest.raises(ValueError, match=message):
        kmeans(rows(), 2)


def test_workers_choose_their_own_gpu():
    with pytest.raises(ValueError, match="Dask's workers choose"):
        kmeans(chunked(), 2, device="cuda:1")


def fail_on_last(block, block_id):
    if block_id[0] == 2:
        raise OSError("the disk is gone")
    return block


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # the dead worker's sockets
@pytest.mark.slow
def test_a_cluster_survives_faults_and_is_left_clean():
    expected = kmeans(chunked(), 12, **START).to_numpy()
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    settings["memory_limit"] = 1 << 31
    with (
        mock.patch.dict(os.environ),  # a cluster sets OMP_NUM_THREADS here too
        distributed.LocalCluster(host="127.0.0.1", silence_logs=50, **settings) as local,
        distributed.Client(local) as client,
    ):

        def kill_a_worker(step):
            if step.iteration == 5:
                held = client.has_what()
                busiest = max(held, key=lambda worker: len(held[worker]))
                os.kill(client.run(os.getpid)[busiest], signal.SIGKILL)

        def is_clean():
            return not any(client.run(lambda dask_worker: len(dask_worker.data)).values())

        assert budget._workers_host_bytes() == 2 * settings["memory_limit"]
        result = kmeans(chunked(), 12, callback=kill_a_worker, **START).to_numpy()
        oracle.assert_same_bits(result, expected)
        client.wait_for_workers(2)

        gc.disable()  # nothing may wait for the cycle collector
        try:
            with pytest.raises(OSError, match="the disk is gone") as failed_read:
                kmeans(chunked().map_blocks(fail_on_last, meta=X[:0]), 12)
            with pytest.raises(ValueError, match="nan in row 5999, column 0") as bad_row:
                kmeans(chunked(np.concatenate((X[:-1], X[-1:] * np.nan))), 12)
            wait_until(is_clean)
        finally:
            gc.enable()
        assert failed_read.value.__traceback__
        assert bad_row.value.__traceback__
    gc.collect()
