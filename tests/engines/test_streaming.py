"""Rows on disk, and host rows beyond a GPU's memory, give the in-memory fit."""

import threading

import numpy as np
import oracle
import pytest
from backends import cupy_standin
from files import Reader, as_hdf5, as_memmap, as_zarr
from limits import least_limit
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

from xpkmeans import assign, kmeans
from xpkmeans._input import budget, loading
from xpkmeans._ops import upload


def tight(call, *arguments, spare=0, **options):
    limit = least_limit(call, *arguments, **options) + spare
    return call(*arguments, memory_limit=limit, **options)


def assert_same_fit(result, expected):
    assert type(result.labels) is type(result.centers) is np.ndarray
    assert_array_equal(result.labels, expected.labels, strict=True)
    assert_array_equal(result.counts, expected.counts)
    assert_allclose(result.centers, expected.centers, rtol=1e-6, atol=1e-7, strict=True)
    assert_allclose(result.distortion, expected.distortion, rtol=1e-7)


@pytest.mark.parametrize("store", [as_memmap, as_zarr, as_hdf5])
@pytest.mark.parametrize(("dtype", "order"), [("<f4", "C"), (">f8", "F"), ("<i4", "C")])
def test_a_file_gives_the_in_memory_result(tmp_path, store, dtype, order):
    X = np.asarray(1000 * blobs(5000, 5, 6), dtype, order)
    stored, options = store(X, tmp_path), {"init": X[:6], "max_iter": 8}
    expected = kmeans(X, 6, **options)
    assert_same_fit(kmeans(stored, 6, **options), expected)
    assert_same_fit(tight(kmeans, stored, 6, **options), expected)
    for found, right in zip(tight(assign, stored, X[:6]), assign(X, X[:6]), strict=True):
        assert_array_equal(found, right, strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_any_budget_gives_the_same_partition(seed):
    rng = np.random.default_rng(seed)
    n, d, k = rng.integers(2500, 6000), rng.choice([2, 7, 20]), rng.integers(3, 25)
    X = blobs(n, d, k, spread=rng.choice([0.02, 0.2]), seed=seed)
    X = X[np.argsort(X[:, 0])] if seed % 2 else X
    starts = ["auto", "k-means||", "random", "nearest-mean", "farthest-mean", np.full((k, d), 9)]
    options = {
        "init": starts[seed % 6],
        "sample_weight": rng.integers(0, 4, n) if seed % 4 == 2 else None,
        "metric": "cosine" if seed % 5 == 4 else "euclidean",
        "on_empty": "split" if seed > 5 else "farthest",
        "random_state": seed,
        "max_iter": 30,
    }
    spare = int(rng.choice([0, 200_000, 500_000]))
    assert_same_fit(tight(kmeans, Reader(X), k, spare=spare, **options), kmeans(X, k, **options))


def test_chunks_whose_labels_cannot_change_are_not_read():
    # Only the last chunks, where two centres share a blob, take long to settle.
    rng = np.random.default_rng(0)
    places = 50.0 * np.arange(8)[:, None] * np.ones(16)
    X = rng.normal(np.repeat(places, 4000, axis=0))
    reader, options = Reader(X), {"init": [*places, X[-1]], "tol": 0}
    result = tight(kmeans, reader, 9, spare=800_000, **options)
    assert_same_fit(result, kmeans(X, 9, **options))
    assert result.n_iter > 20
    assert reader.n_rows < (4 + result.n_iter / 4) * len(X)


def test_what_fits_is_read_once():
    reader = Reader(blobs(5000))
    assert kmeans(reader, 4, random_state=0).n_iter > 3
    assert reader.n_rows == 5000


@pytest.mark.parametrize("store", [as_memmap, as_zarr, as_hdf5])
def test_a_nan_in_the_last_chunk_is_named(tmp_path, store):
    X = blobs(5000, 5)
    X[4998, 3] = np.nan
    stored = store(X, tmp_path)
    for call, second in ((kmeans, 3), (assign, X[:3])):
        with pytest.raises(ValueError, match="X holds nan in row 4998, column 3"):
            tight(call, stored, second)


@pytest.mark.parametrize("failing", [1, 4, 12])
def test_a_failed_read_surfaces_and_leaves_no_thread(failing):
    with pytest.raises(OSError, match=r"the disk is gone\nwhile reading rows \d+ to \d+ of X"):
        tight(kmeans, Reader(blobs(5000), failing), 4)
    assert not [thread for thread in threading.enumerate() if "reader" in thread.name]


def test_a_fit_resumes_from_a_checkpoint():
    X, saved = blobs(5000, 4, 9), []
    options = {"init": X[:9], "tol": 0}
    with pytest.raises(OSError, match="the disk is gone"):
        tight(kmeans, Reader(X, failing=25), 9, callback=saved.append, **options)
    resumed = tight(kmeans, Reader(X), 9, init=saved[-1].centers, tol=0)
    assert_array_equal(resumed.labels, kmeans(X, 9, **options).labels)


@pytest.mark.parametrize("form", [np.asarray, Reader])
@pytest.mark.parametrize("capacity", [5 << 20, 12 << 20])
def test_host_rows_stream_through_a_small_gpu(monkeypatch, form, capacity):
    monkeypatch.setattr(upload, "_BUFFER_BYTES", 1 << 14)
    X, weights = blobs(40_000, 48, 5), np.arange(40_000) % 3
    options = {"init": X[:5], "max_iter": 3, "sample_weight": weights}
    assert X.nbytes > capacity
    with cupy_standin.installed(capacity=capacity) as machine:
        result = kmeans(form(X), 5, device="cuda", **options)
        assert (machine.pinned, machine.used) == (0, 0)
    assert result.device == "cuda:0"
    assert_same_fit(result, kmeans(X, 5, **options))


@pytest.mark.parametrize("order", "CF")
def test_no_copy_of_host_rows_or_weights_stays_pinned(machine, monkeypatch, order):
    monkeypatch.setattr(upload, "_BUFFER_BYTES", 1 << 14)
    X, weights = blobs(9000, 8, 5).copy(order), np.arange(9000) % 3
    options = {"init": "random", "max_iter": 3, "sample_weight": weights, "random_state": 0}
    result = kmeans(X, 5, device="cuda", **options)
    assert (machine.pinned, result.device) == (0, "cuda:0")
    assert 0 < machine.staged <= 1 << 14
    assert_same_fit(result, kmeans(X, 5, **options))


def test_a_gpu_keeps_the_chunks_that_fit():
    X, uploads = blobs(40_000, 48, 5), []
    for capacity in (5 << 20, 24 << 20):
        with cupy_standin.installed(capacity=capacity) as machine:
            kmeans(X, 5, device="cuda", init=X[:5], max_iter=4)
        uploads.append(sum(machine.uploads))
    assert uploads[1] < 0.75 * uploads[0]


def test_a_large_file_is_never_whole_on_the_host_on_its_way_to_a_gpu(monkeypatch):
    monkeypatch.setattr(budget, "_READ_SPARE_BYTES", 1 << 16)
    monkeypatch.setattr(budget, "_MOST_ROWS", 2000)
    reader = Reader(blobs(6000))
    with cupy_standin.installed():
        kmeans(reader, 4, device="cuda", random_state=0)
    assert (reader.n_reads, reader.n_rows) == (3, 6000)


@pytest.mark.only("cuda-interpreted")
@pytest.mark.parametrize("n_kept", [0, 2])
def test_chunks_on_the_cuda_engine(backend, monkeypatch, n_kept):
    monkeypatch.setattr(loading, "plan_chunks", lambda *_: budget.Chunking(70, 0, n_kept, True))
    X, options = blobs(200, 5, dtype="float32"), {"random_state": 0, "max_iter": 3}
    result = backend.native_kmeans(X, 4, device="cuda", **options)
    assert_same_fit(result, kmeans(X, 4, device="cpu", **options))
    assert_same_fit(backend.kmeans(X, 4, **options), result)


def test_a_failed_read_leaves_no_pinned_memory():
    with cupy_standin.installed(capacity=5 << 20) as machine:
        with pytest.raises(OSError, match="the disk is gone") as caught:
            kmeans(Reader(blobs(40_000, 48), failing=3), 4, device="cuda", init="random")
        assert caught.value.__traceback__
        assert machine.uploads
        assert (machine.pinned, machine.used) == (0, 0)


@pytest.mark.only("cupy-standin", "strict", "torch", "cupy", "cuda")
def test_device_rows_stay_on_their_device_under_a_limit(backend):
    X = blobs(6000, 4, 5)
    result = tight(backend.native_kmeans, backend.put(X), 5, random_state=0)
    assert type(result.labels) is type(result.centers) is type(backend.put(X))
    oracle.assert_sound(X, result.to_numpy())
    assert_same_fit(result.to_numpy(), kmeans(X, 5, random_state=0))


@pytest.mark.only("cupy", "cuda", "cupy-standin")
def test_host_rows_stream_to_a_gpu_under_a_limit(backend):
    X = blobs(9000, 16, 5, dtype="float32")
    result = tight(backend.native_kmeans, X, 5, spare=500_000, device="cuda", random_state=0)
    assert_same_fit(result, kmeans(X, 5, device="cpu", random_state=0))
