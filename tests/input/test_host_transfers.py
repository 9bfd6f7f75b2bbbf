"""Rows and labels stay on their device, and the host waits for it as seldom as it can."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import blobs

import xpkmeans
from xpkmeans._engines.portable import engine as portable

SMALL = 8
"""The most numbers in one read."""


@pytest.fixture
def reads(backend, monkeypatch):
    """The sizes of the arrays read to the host, as they happen."""
    if hasattr(backend, "machine"):
        return backend.machine.reads
    kind, sizes = type(backend.put([0])), []
    export = kind.__dlpack__  # the only way off its devices, but for single numbers

    def spy(array, **options):
        sizes.append(array.size)
        return export(array, **options)

    monkeypatch.setattr(kind, "__dlpack__", spy)
    return sizes


@pytest.mark.only("strict", "cupy-standin", "cuda-interpreted")
@pytest.mark.parametrize("on_empty", ["farthest", "split"])
@pytest.mark.parametrize("init", ["auto", "random", "nearest-mean", "all in one place"])
def test_no_rows_labels_or_centres_reach_the_host(backend, reads, rng, init, on_empty):
    X, weights = backend.put(blobs(100, 4)), backend.put(rng.random(100))
    init = backend.put(np.zeros((3, 4))) if init == "all in one place" else init
    options = {"sample_weight": weights, "on_empty": on_empty, "max_iter": 2, "random_state": 0}
    backend.native_assign(X, backend.native_kmeans(X, 3, init=init, **options).centers)
    assert 0 < max(reads) <= SMALL


@pytest.mark.only("cuda-interpreted")
def test_one_read_an_iteration_and_no_upload(backend, reads):
    X, seen = backend.put(blobs(dtype="float32")), []

    def note(step):
        seen.append((len(reads), len(backend.machine.uploads)))

    backend.native_kmeans(X, 6, init=X[:6], max_iter=5, tol=0, callback=note)
    assert np.diff(seen, axis=0).tolist() == [[1, 0]] * 4


@pytest.mark.only("cuda-interpreted")
@pytest.mark.parametrize("rows_dtype", ["float16", "float32", "float64", "int32"])
@pytest.mark.parametrize("centers_dtype", ["float32", "float64"])
@pytest.mark.parametrize(("check_finite", "n_reads"), [(False, 0), (True, 1)])
def test_reads_of_assign(backend, reads, rows_dtype, centers_dtype, check_finite, n_reads):
    X, centers = (
        backend.put(blobs(20, dtype=rows_dtype)),
        backend.put(blobs(3, dtype=centers_dtype)),
    )
    backend.native_assign(X, centers)  # probes the device
    reads.clear()
    backend.native_assign(X, centers, check_finite=check_finite)
    assert len(reads) == n_reads


@pytest.mark.only("cuda-interpreted")
def test_a_batch_shares_its_launches_and_its_reads(backend, reads):
    from xpkmeans._engines.cuda import driver

    def counts(b, max_iter):
        X = backend.put(np.stack([blobs(60, dtype="float32")] * b))
        reads.clear()
        with mock.patch.object(driver, "launch", wraps=driver.launch) as launch:
            xpkmeans.kmeans_batched(X, 6, init=X[:, :6], max_iter=max_iter, tol=0)
        return launch.call_count, len(reads)

    backend.native_assign(backend.put(blobs(3)), blobs(3))  # probes the device
    short = counts(2, 1)
    assert counts(3, 1) == short
    assert counts(2, 3)[1] == short[1]


@pytest.mark.only("cuda-interpreted")
def test_an_unchecked_batch_of_float32_is_assigned_without_a_read(backend, reads):
    X = backend.put(blobs(40, dtype="float32").reshape(2, 20, 3))
    backend.native_assign(X[0], X[0, :3])  # probes the device
    reads.clear()
    backend.native_assign(X, X[:, :3], check_finite=False)
    assert reads == []


@pytest.mark.only("cupy-standin")
def test_the_portable_engines_reads_do_not_grow_with_its_chunks(backend, reads, monkeypatch):
    X, counts = backend.put(blobs(2000, dtype="float32")), []
    for chunk in (1 << 20, 1 << 20, 1000):  # the first call probes the device
        monkeypatch.setattr(portable, "_DEVICE_CHUNK", chunk)
        reads.clear()
        backend.native_kmeans(X, 6, init=X[:6], max_iter=5, tol=0)
        counts.append(len(reads))
    assert counts[2] == counts[1]


class Tensor:
    """The GPU array of another library, which is its own namespace. Only DLPack can read it."""

    float32, float64 = np.float32, np.float64

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.device = array, array.shape, array.dtype, "gpu"
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __array_namespace__(self, api_version=None):
        return Tensor

    @staticmethod
    def from_dlpack(array):
        return Tensor(array.__dlpack__())


@pytest.mark.parametrize("device", ["auto", "cuda:0"])
def test_tensors_of_another_library_pass_by_dlpack(machine, device):
    import cupy

    X = blobs(dtype="float32")
    with cupy.cuda.Device(1):
        rows, init = Tensor(cupy.asarray(X)), Tensor(cupy.asarray(X[:4]))
    machine.uploads.clear()
    result = xpkmeans.kmeans(rows, 4, init=init, device=device)
    assert max(machine.reads + machine.uploads) <= SMALL
    assert result.labels.__dlpack_device__() == result.centers.__dlpack_device__() == (2, 1)
    assert_array_equal(result.labels.array.get(), xpkmeans.kmeans(X, 4, init=X[:4]).labels)
