"""No n x k array, and no wide copy of narrow rows."""

import gc
import tracemalloc

import numpy as np
import pytest
from samples import blobs

from xpkmeans._engines.portable import engine as portable


def peak_bytes(backend, X, k):
    """NumPy reports its allocations to tracemalloc, so this sees the stand-in's too."""
    backend.native_kmeans(X, k, init=X[:k], max_iter=1)  # so that no compiler is measured
    tracemalloc.start()
    try:
        backend.native_kmeans(X, k, init=X[:k], max_iter=1)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(portable, "_DEVICE_CHUNK", portable._HOST_CHUNK)


@pytest.mark.only("cpu", "numpy", "cupy-standin")
def test_no_table_of_rows_by_centres(backend):
    n, k = 30_000, 2000
    X = backend.put(blobs(n, 2, dtype="float32"))
    assert peak_bytes(backend, X, k) < n * k  # a byte a pair


@pytest.mark.only("cpu", "numpy", "cupy-standin")
@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_narrow_rows_are_not_copied_to_a_wider_type(backend, rng, dtype):
    X = backend.put(np.tile(rng.integers(256, size=(5000, 100)).astype(dtype), (10, 1)))
    assert peak_bytes(backend, X, 3) < 4 * X.size


@pytest.mark.only("cupy-standin", "cuda-interpreted")
def test_a_fit_frees_its_device_memory_without_the_collector(backend):
    X = backend.put(blobs())
    backend.native_kmeans(X, 4, max_iter=2, random_state=0)
    gc.collect()
    before = backend.machine.used
    gc.disable()
    try:
        backend.native_kmeans(X, 4, max_iter=2, random_state=0)
        assert backend.machine.used == before
    finally:
        gc.enable()
