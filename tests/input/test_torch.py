"""PyTorch tensors on the CPU. The conformance suite runs the portable engine on them as well."""

import oracle
import pytest
from numpy.testing import assert_array_equal
from samples import blobs

import xpkmeans
from xpkmeans._engines.portable import PortableEngine
from xpkmeans._input import placement

pytestmark = pytest.mark.needs("torch")
on_the_cpu_engine = pytest.mark.only("cpu")
X = blobs(dtype="float32")


@pytest.fixture
def torch():
    import torch

    return torch


@on_the_cpu_engine
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "uint8", "int64"])
def test_tensors_cluster_as_their_values_do(backend, torch, dtype):
    rows = torch.tensor(100 + 20 * X).to(getattr(torch, dtype))
    result = backend.native_kmeans(rows, 4, random_state=0)
    labels, costs = backend.native_assign(rows, result.centers)
    for array in (result.centers, result.labels, result.counts, result.membership(), labels, costs):
        assert type(array) is torch.Tensor
    assert torch.equal(labels, result.labels)
    expected = backend.kmeans(rows.double().numpy().astype(dtype), 4)
    oracle.assert_same_bits(result.to_numpy(), expected)


FORMS = {
    "requires grad": lambda t: t.clone().requires_grad_(),
    "amid a graph": lambda t: t.clone().requires_grad_() * 1,
    "strided": lambda t: t.repeat_interleave(2, dim=-1)[..., ::2],
    "transposed": lambda t: t.t().contiguous().t(),
    "lazily negated": lambda t: (-1j * t).conj().imag,
}


@on_the_cpu_engine
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_rows_centres_and_weights_in_any_form(backend, torch, rng, form):
    weights = rng.random(200)
    rows, init, tensor_weights = (form(torch.tensor(values)) for values in (X, X[:4], weights))
    result = backend.native_kmeans(rows, 4, init=init, sample_weight=tensor_weights)
    assert not result.centers.requires_grad
    expected = backend.kmeans(X, 4, init=X[:4], sample_weight=weights)
    oracle.assert_same_bits(result.to_numpy(), expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_engine_reads_the_tensors_own_memory(torch, monkeypatch, dtype):
    addresses = []

    class Spy(PortableEngine):
        def __init__(self, data):
            addresses.append(data.X.ctypes.data)
            super().__init__(data)

    monkeypatch.setattr(placement, "PortableEngine", Spy)
    rows = torch.tensor(X, dtype=getattr(torch, dtype), requires_grad=True)
    xpkmeans.assign(rows, X[:4], engine="portable")
    assert addresses == [rows.data_ptr()]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of torch's own imports
@pytest.mark.parametrize("n", [200, 20_000])
def test_every_call_runs_within_a_compiled_function(torch, n):
    def cluster(rows):
        rows = rows * 2
        result = xpkmeans.kmeans(rows, 4, random_state=0)
        labels = xpkmeans.assign(rows, result.centers)[0]
        batched = xpkmeans.kmeans_batched(rows[None], 4, random_state=0)
        model = xpkmeans.KMeans(4, random_state=0).fit(rows)
        mini = xpkmeans.MiniBatchKMeans(4, random_state=0).partial_fit(rows)
        served = model.transform(rows), mini.predict(rows)
        return rows - result.centers[labels], batched.centers + 1, *served

    rows = torch.tensor(blobs(n, dtype="float32"))
    found = torch.compile(cluster, backend="eager")(rows)
    assert all(map(torch.equal, found, cluster(rows)))


def test_a_torch_device_names_the_device(torch):
    assert xpkmeans.kmeans(X, 2, device=torch.device("cpu")).device == "cpu"


def test_a_sparse_tensor_is_refused(torch):
    with pytest.raises(TypeError, match=r"X is sparse.*to_dense"):
        xpkmeans.kmeans(torch.eye(3).to_sparse(), 2)


def test_host_tensors_come_back_from_a_gpu(torch, machine):
    result = xpkmeans.kmeans(torch.tensor(X), 4, init=X[:4], device="cuda")
    assert (result.device, result.labels.device.type) == ("cuda:0", "cpu")
    assert_array_equal(result.labels.numpy(), xpkmeans.kmeans(X, 4, init=X[:4]).labels)


@pytest.fixture
def gpu_tensor_without_cupy(torch, no_cupy, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__dlpack_device__", lambda self: (2, 0))
    return torch.tensor(X)


def test_a_gpu_tensor_without_cupy_is_clustered_by_torch(torch, gpu_tensor_without_cupy):
    result = xpkmeans.kmeans(gpu_tensor_without_cupy, 4, init=X[:4])
    assert (result.device, result.engine, type(result.labels)) == (
        "cuda:0",
        "portable",
        torch.Tensor,
    )
    assert_array_equal(result.labels.numpy(), xpkmeans.kmeans(X, 4, init=X[:4]).labels)


def test_torchs_lack_of_memory_is_a_memory_error(torch, gpu_tensor_without_cupy, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr(torch.Tensor, "__matmul__", fail)
    with pytest.raises(MemoryError, match=r"cuda:0 has too little memory.*2.00 GiB"):
        xpkmeans.kmeans(gpu_tensor_without_cupy, 4)
