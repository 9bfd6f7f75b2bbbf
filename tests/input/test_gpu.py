"""What only a real GPU can show: streams, other libraries' memory, and large inputs."""

from concurrent.futures import ThreadPoolExecutor

import fresh
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

import xpkmeans
from xpkmeans._input import placement

pytestmark = pytest.mark.needs("cuda")
with_torch, with_jax = pytest.mark.needs("torch"), pytest.mark.needs("jax")
X = blobs(20_000, 24, 10, dtype="float32")
A_SECOND = 2 * 10**9  # GPU clock cycles


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def torch():
    import torch

    return torch


def on_cpu(rows, **options):
    return xpkmeans.kmeans(rows, 10, init=X[:10], device="cpu", **options)


@with_torch
@pytest.mark.parametrize("engine", ["auto", "portable"])
def test_a_torch_producer_fills_x_late_on_a_side_stream(torch, engine):
    source, rows = torch.tensor(X, device="cuda"), torch.full(X.shape, torch.nan, device="cuda")
    xpkmeans.kmeans(source, 10, init=X[:10], engine=engine)  # compiling would outlast the delay
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(A_SECOND // 4)
        rows.copy_(source)
        labels = xpkmeans.kmeans(rows, 10, init=X[:10], engine=engine).labels.cpu()
    assert_array_equal(labels.numpy(), on_cpu(X).labels)


@with_torch
def test_a_cupy_producer_fills_x_late_on_a_side_stream(cupy, torch):
    source, rows = cupy.asarray(X), cupy.full(X.shape, np.nan, "float32")
    xpkmeans.kmeans(source, 10, init=X[:10])
    with cupy.cuda.Stream(non_blocking=True) as side:
        with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
            torch.cuda._sleep(A_SECOND // 4)
        rows[...] = source
        labels = xpkmeans.kmeans(rows, 10, init=X[:10]).labels.get()
    assert_array_equal(labels, on_cpu(X).labels)


@with_torch
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_unchecked_assign_returns_before_its_input_exists(torch, dtype):
    source = torch.tensor(X.astype(dtype), device="cuda")
    rows, centers = torch.zeros_like(source), source[:10].clone()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        for delay in (0, 2 * A_SECOND):
            torch.cuda._sleep(delay)
            rows.copy_(source * bool(delay))
            labels, _ = xpkmeans.assign(rows, centers, check_finite=False)
        assert not side.query()
        assert_array_equal(labels.cpu().numpy(), oracle.nearest(X, X[:10]))


@with_torch
def test_a_fit_does_not_wait_for_other_streams(cupy, torch):
    rows = cupy.asarray(X)
    xpkmeans.kmeans(rows, 10, random_state=0)
    with torch.cuda.stream(other := torch.cuda.Stream()):
        torch.cuda._sleep(3 * A_SECOND)
    xpkmeans.kmeans(rows, 10, random_state=0)
    assert not other.query()
    other.synchronize()


@with_torch
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8"])
@pytest.mark.parametrize("form", ["plain", "strided", "unaligned", "requires grad"])
def test_torch_tensors(torch, dtype, form):
    rows = torch.tensor(X * 30 + 100, device="cuda").to(getattr(torch, dtype))
    expected = xpkmeans.kmeans(rows.cpu(), 10, init=rows[:10], max_iter=5, device="cpu")
    if form == "strided":
        rows = rows.repeat_interleave(2, dim=1)[:, ::2]
    if form == "unaligned":
        rows = torch.cat((rows[0, :1], rows.ravel()))[1:].view(X.shape)
    rows.requires_grad_(form == "requires grad" and dtype != "uint8")
    result = xpkmeans.kmeans(rows, 10, init=rows[:10], max_iter=5)
    assert (result.engine, result.device) == ("cuda", "cuda:0")
    assert all(array.is_cuda for array in (result.centers, result.labels, result.counts))
    assert torch.equal(result.labels.cpu(), expected.labels)


@with_torch
def test_the_engine_reads_a_tensors_own_memory(torch, monkeypatch):
    rows, addresses = torch.tensor(X, device="cuda"), []

    class Spy(placement._gpu_engine(0, False)):
        def __init__(self, data):
            addresses.append(data.X.data.ptr)
            super().__init__(data)

    monkeypatch.setattr(placement, "_gpu_engine", lambda *_: Spy)
    xpkmeans.assign(rows, X[:10])
    assert addresses == [rows.data_ptr()]


def fit_a_tensor_without_cupy():
    import torch

    placement.gpu.findings.count = placement.gpu.Unavailable("no CuPy", "install it", False)
    result = xpkmeans.kmeans(torch.tensor(X, device="cuda"), 10, init=X[:10])
    return result.labels.is_cuda, result


@with_torch
def test_a_tensor_without_cupy_stays_on_its_gpu():
    is_cuda, result = fresh.call(fit_a_tensor_without_cupy)
    assert (is_cuda, result.engine) == (True, "portable")
    assert_array_equal(result.labels, on_cpu(X).labels)


@with_jax
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays(dtype):
    import jax

    rows = jax.device_put(X.astype(dtype), jax.devices("gpu")[0])
    result = xpkmeans.kmeans(rows, 10, init=X[:10], max_iter=5)
    assert result.engine == "cuda"
    assert result.centers.device == result.labels.device == result.counts.device == rows.device
    assert_array_equal(result.labels, on_cpu(X.astype(dtype), max_iter=5).labels)


def test_a_large_host_job_goes_to_the_gpu_and_comes_back(monkeypatch):
    monkeypatch.setattr("xpkmeans._runtime.cores.usable_cores", lambda: 2)
    rows = blobs(300_000, 128, 2048, dtype="float32")
    result = xpkmeans.kmeans(rows, 2048, init=rows[:2048])
    assert (result.device, result.engine, type(result.labels)) == ("cuda:0", "cuda", np.ndarray)
    oracle.assert_nearest(rows[-300:], result.centers, result.labels[-300:])


def test_too_little_memory(cupy, monkeypatch):
    monkeypatch.setattr(placement, "is_faster_on_gpu", lambda *_: True)
    monkeypatch.setattr(placement.gpu.findings, "warned", set())
    rows, pool = cupy.asarray(X), cupy.cuda.MemoryPool()
    xpkmeans.assign(rows, X[:10])
    pool.set_limit(X.nbytes // 4)
    with cupy.cuda.using_allocator(pool.malloc):
        with pytest.raises(MemoryError, match=r"cuda:0 has too little memory.*allocating [\d,]+"):
            xpkmeans.kmeans(rows, 10)
        with pytest.warns(RuntimeWarning, match="clustering on the CPU.*too little memory"):
            assert xpkmeans.kmeans(X, 10).device == "cpu"


def test_memory_stays_flat_over_200_fits(cupy):
    rows, pool, sizes = cupy.asarray(X), cupy.cuda.MemoryPool(), []
    with cupy.cuda.using_allocator(pool.malloc):
        for _ in range(200):
            xpkmeans.kmeans(rows, 10, max_iter=5, random_state=0)
            sizes.append((pool.used_bytes(), pool.total_bytes()))
    assert set(sizes[10:]) == {(0, sizes[10][1])}


def test_threads_on_streams_of_their_own_get_the_same_bits(cupy):
    rows = cupy.asarray(X)
    expected = xpkmeans.kmeans(rows, 100, random_state=0).to_numpy()

    def fit(_):
        with cupy.cuda.Stream(non_blocking=True):
            return xpkmeans.kmeans(rows, 100, random_state=0).to_numpy()

    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(fit, range(12)):
            oracle.assert_same_bits(result, expected)


def test_more_cells_than_int32_can_count(cupy):
    n, d = 17_000_000, 128
    blob = (cupy.arange(n) * 3 // n).astype("uint8")
    rows = cupy.random.default_rng(0).integers(0, 3, (n, 1), "uint8") + cupy.zeros(d, "uint8")
    rows += 100 * blob[:, None]
    result = xpkmeans.kmeans(rows, 3, init=rows[cupy.array([0, n // 2, n - 1])])
    assert bool((result.labels == blob).all())
    assert_allclose(result.centers.get().T, np.tile([1, 101, 201], (d, 1)), atol=0.01)
    assert result.inertia == pytest.approx(n * d * 2 / 3, rel=0.01)


@pytest.mark.parametrize(
    ("n", "d", "k", "stretch"),
    [
        (200_000, 128, 1000, 0),
        (200_000, 128, 1000, 5),
        (60_000, 700, 600, 5),
        (300_000, 3, 9000, 0),
    ],
)
def test_large_fits_match_the_portable_engine(cupy, n, d, k, stretch):
    rng = cupy.random.default_rng(0)
    rows = (rng.standard_normal((n, d)) + stretch * rng.standard_normal((n, 1))).astype("float32")
    result, expected = (
        xpkmeans.kmeans(rows, k, init=rows[:k], max_iter=6, engine=engine).to_numpy()
        for engine in ("auto", "portable")
    )
    assert_array_equal(result.labels, expected.labels)
    assert_allclose(result.distortion, expected.distortion, rtol=1e-11)


@pytest.mark.parametrize("d", [16, 128, 256, 1024])
def test_tensor_cores_truncate_no_more_than_the_bound_allows(cupy, d):
    """Exact in float16, all of one sign and far from the origin: only the additions round."""
    rng = np.random.default_rng(0)
    far = rng.integers(1024, 2048, d)
    rows = np.concatenate((rng.integers(-2, 3, (3000, d)), far + rng.integers(-1, 2, (2000, d))))
    rows = rows.clip(max=2047).astype("float16")
    labels, _ = xpkmeans.assign(cupy.asarray(rows), rows[2950:3150])
    assert_array_equal(labels.get(), oracle.nearest(rows, rows[2950:3150]))
