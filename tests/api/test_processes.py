"""Fits among other things that happen to a process: forks, thread limits and Ctrl-C."""

import itertools
import signal
import threading

import fresh
import oracle
import pytest
from samples import blobs

import xpkmeans

pytestmark = pytest.mark.needs("cpu")


def fit():
    X = blobs(50_000, 8, 20, dtype="float32")
    result = xpkmeans.kmeans(X, 20, max_iter=10, device="cpu", random_state=0)
    assert result.engine == "cpu"
    return result


def fit_then_fork():
    return [fit(), fresh.call(fit, method="fork"), fresh.call(fit, method="fork"), fit()]


def test_a_fit_then_fits_in_forked_children():
    for result, other in itertools.pairwise(fresh.call(fit_then_fork)):
        oracle.assert_same_bits(result, other)


def test_one_thread_gives_the_bits_of_many(monkeypatch):
    many = fit()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    oracle.assert_same_bits(fresh.call(fit), many)


def fit_after_ctrl_c():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    fit()  # compiles
    X = blobs(50_000, 8, 20, dtype="float32")
    threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        xpkmeans.kmeans(X, 20, n_init=10**9, device="cpu")
    return fit()


def test_ctrl_c_stops_an_endless_fit_and_harms_no_later_one():
    oracle.assert_same_bits(fresh.call(fit_after_ctrl_c), fit())
