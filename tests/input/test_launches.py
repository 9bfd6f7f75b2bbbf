"""How many operations the host queues on a GPU, and how often it waits: see docs/devices.md."""

import numpy as np
import pytest
from samples import blobs

on_cuda_engine = pytest.mark.only("cuda-interpreted")


@pytest.fixture
def count(backend):
    """The launches and the reads of a fit."""
    backend.assign(blobs(3), blobs(3))  # probes the device

    def count(X, k, **options):
        machine = backend.machine
        before = machine.launches, len(machine.reads)
        backend.native_kmeans(backend.put(X), k, random_state=0, **options)
        return np.subtract((machine.launches, len(machine.reads)), before)

    return count


def rows(n, d):
    return np.random.default_rng(0).normal(size=(n, d)).astype("float32")


def assert_at_most(counts, launches, reads):
    assert launches / 2 < counts[0] <= launches
    assert counts[1] <= reads


def per_iteration(count, X):
    fewer, more = (count(X, 8, init=X[:8], max_iter=n, tol=0) for n in (2, 5))
    return (more - fewer) / 3


@on_cuda_engine
def test_an_iteration_of_the_cuda_engine(count):
    assert per_iteration(count, rows(200, 8)).tolist() == [1, 0]


@pytest.mark.only("cupy-standin")
@pytest.mark.parametrize(("d", "launches"), [(3, 150), (64, 160), (768, 175)])
def test_an_iteration_of_the_portable_engine_with_rows_to_recheck(count, d, launches):
    X = rows(1000, d)
    X[::2] += 1e4  # far from any origin
    assert_at_most(per_iteration(count, X), launches, 5)


@on_cuda_engine
def test_a_repair(count):
    X = rows(200, 8)
    plain, repaired = (count(X, 8, init=X[places], max_iter=1) for places in (range(8), [0] * 8))
    assert_at_most(repaired - plain, 135, 11)


@on_cuda_engine
def test_a_seed(count):
    fewer, more = (count(rows(200, 8), k, init="k-means++", max_iter=1) for k in (8, 24))
    assert_at_most((more - fewer) / 16, 16, 0)


@on_cuda_engine
def test_a_default_call_and_its_refinement(count, monkeypatch):
    monkeypatch.setattr("xpkmeans._algorithm.refinement.misfits._LEAST_WORK", 0)
    X = blobs(300, 8, 12, spread=0.1, dtype="float32")
    plain, refined = (count(X, 12, refine=refine) for refine in (False, "auto"))
    assert_at_most(refined - plain, 880, 44)
    assert_at_most(refined, 1170, 50)
