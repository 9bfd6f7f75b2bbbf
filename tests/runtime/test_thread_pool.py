"""The CPU engine's thread pool."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from functools import partial

import fresh
import numpy as np
import oracle
import pytest
from samples import blobs

import xpkmeans
from xpkmeans._runtime import cores
from xpkmeans._runtime import threads as pool

pytestmark = pytest.mark.needs("cpu")


@pytest.mark.parametrize(("n", "d", "k"), [(60_000, 3, 20), (20_000, 70, 300)])
@pytest.mark.parametrize("threads", [2, 3, 17])
def test_any_number_of_threads_gives_the_same_bits(n, d, k, threads, monkeypatch, rng):
    options = {"sample_weight": rng.random(n), "max_iter": 6, "device": "cpu", "random_state": 0}
    fit = partial(xpkmeans.kmeans, blobs(n, d, 7), k, init="random", **options)
    monkeypatch.setattr(pool, "WORK_PER_THREAD", 1)
    monkeypatch.setattr(cores, "usable_cores", lambda: 1)
    alone = fit()
    monkeypatch.setattr(cores, "usable_cores", lambda: threads)
    oracle.assert_same_bits(fit(), alone)


@pytest.mark.parametrize(
    ("setting", "expected"), [("", 8), ("3", 3), ("3,2", 3), ("99", 8), ("0", 8), ("many", 8)]
)
def test_affinity_and_omp_num_threads_limit_the_threads(setting, expected, monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert cores.thread_limit() == expected


def test_one_thread_confines_only_its_own_thread_and_only_for_a_while(monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: 4)
    threads = partial(pool.threads_for, 1 << 40)
    with cores.limited_to(1), ThreadPoolExecutor(1) as other:
        assert (threads(), other.submit(Context().run, threads).result()) == (1, 4)
    assert threads() == 4


def threads_after_a_fit(count):
    os.environ.pop("OMP_NUM_THREADS", None)
    cores.usable_cores = lambda: count
    xpkmeans.kmeans(blobs(200_000, 8, 7), 20, init="random", max_iter=2, device="cpu")
    return threading.active_count()


@pytest.mark.parametrize("count", [1, 3])
def test_a_fit_runs_on_one_thread_for_each_core(count):
    assert fresh.call(threads_after_a_fit, count) == count


def test_a_thread_can_fit_after_the_main_one_has_ended():
    script = """
        import threading, kernels, numpy as np, xpkmeans
        kernels.ready().start()
        X = np.random.default_rng(0).random((200_000, 8))
        def fit():
            print(xpkmeans.kmeans(X, 20, init=X[:20], max_iter=2, device="cpu").engine)
        fit()
        threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()
    """
    assert fresh.python("-c", script).stdout.split() == ["cpu", "cpu"]


def rows_labelled_despite_ctrl_c():
    """Ctrl-C comes as soon as a long pass has labelled a row."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    from xpkmeans._engines.cpu import CpuEngine
    from xpkmeans._ops.data import Data

    X = np.random.default_rng(0).random((300_000, 64))
    engine = CpuEngine(Data(X, None, np, "cpu", np.float64, np.float64))

    def interrupt():
        while not engine.labels.any():
            threading.Event().wait(0.001)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        engine.update_labels(X[:30_000])
    share = np.count_nonzero(engine.labels) / len(X)
    engine.update_labels(X[:3])
    oracle.assert_nearest(X, X[:3], engine.labels)
    return share


def test_ctrl_c_stops_a_pass_part_way_and_the_engine_recovers(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert 0 < fresh.call(rows_labelled_despite_ctrl_c) < 0.5


@pytest.mark.parametrize("threads", [1, 2, 9])
def test_jobs_that_pause_often_give_the_same_bits(threads, monkeypatch):
    fit = partial(xpkmeans.kmeans, blobs(30_000, 20, 7), 90, device="cpu", random_state=0)
    expected = fit()
    monkeypatch.setattr(cores, "usable_cores", lambda: threads)
    monkeypatch.setattr(pool, "WORK_PER_PAUSE", 1)
    oracle.assert_same_bits(fit(), expected)


def test_several_callers_share_the_workers(monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: 3)
    fit = partial(xpkmeans.kmeans, blobs(20_000, 9, 7), device="cpu", random_state=0)
    sizes = [2, 5, 40, 70] * 4
    expected = {k: fit(k) for k in set(sizes)}
    with ThreadPoolExecutor(4) as callers:
        for k, result in zip(sizes, callers.map(fit, sizes), strict=True):
            oracle.assert_same_bits(result, expected[k])


def seconds_of_idle_workers():
    xpkmeans.kmeans(blobs(200_000, 8, 7), 20, init="random", max_iter=3, device="cpu")
    time.sleep(0.5)  # a BLAS spins for a while too
    before = time.process_time()
    time.sleep(0.5)
    return time.process_time() - before


def test_workers_sleep_after_a_fit():
    assert fresh.call(seconds_of_idle_workers) < 0.1
