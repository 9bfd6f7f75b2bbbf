"""What the real CuPy asks of the driver for whole calls. Numbers on the device read as 0."""

import numpy as np
import pytest
from backends.cupy_standin.array import lift

import xpkmeans
from xpkmeans._algorithm.lloyd import Rules, Run, lloyd
from xpkmeans._algorithm.metrics import METRICS
from xpkmeans._input import gpu
from xpkmeans._ops.data import Data
from xpkmeans._ops.namespace import namespace

pytestmark = pytest.mark.needs("cupy-driverless")
with_triton = pytest.mark.needs("triton")

ON_DEVICE = 3  # the kind of a copy
# What a stream may be asked while it is captured, in CuPy's relaxed mode.
CAPTURABLE = {
    "launchKernel", "memsetAsync", "memcpyAsync", "malloc", "streamIsCapturing", "streamEndCapture",
    "getDevice", "getDeviceCount", "setDevice", "_ensure_context", "deviceGetAttribute",
    "driverGetVersion", "moduleLoad", "moduleGetFunction", "funcSetAttribute", "funcGetAttribute",
}  # fmt: skip


@pytest.fixture
def driverless(monkeypatch):
    from backends import driverless

    monkeypatch.setattr(gpu, "findings", gpu.Findings(kernels={0: None}))
    monkeypatch.setattr(driverless.cupy._core._routines_sorting, "thrust", _NoThrust())
    return driverless


class _NoThrust:
    def __getattr__(self, name):
        return lambda *_: None


def named(calls, name):
    return [arguments for called, arguments, _ in calls if called == name]


@with_triton
@pytest.mark.parametrize(
    ("shape", "k", "dtype"),
    [
        ((1_000_000_000, 3), 64, "uint8"),
        ((1_000_000, 768), 1024, "float16"),
        ((96, 20_000, 8), 256, "float32"),
    ],
)
def test_the_graphs_of_a_fit(driverless, shape, k, dtype):
    X = driverless.cupy.empty(shape, dtype)
    fit = xpkmeans.kmeans if X.ndim == 2 else xpkmeans.kmeans_batched
    with driverless.recording() as calls:
        result = fit(X, k, init=X[..., :k, :], max_iter=3)
    assert (result.engine, result.labels.shape) == ("cuda", shape[:-1])
    assert_graphs_neither_wait_nor_copy_from_the_host(calls)


@with_triton
def test_the_graphs_under_the_cosine_metric(driverless):
    from xpkmeans._engines.cuda import CudaEngine

    X = driverless.cupy.empty((5000, 17), "float32")
    data = Data(X, None, namespace(X), X.device, np.float32, np.float64, METRICS["cosine"])
    with driverless.recording() as calls:
        lloyd(CudaEngine(data), X[:100], {0: Run()}, Rules(3, 0, "farthest"))
    assert_graphs_neither_wait_nor_copy_from_the_host(calls)


def assert_graphs_neither_wait_nor_copy_from_the_host(calls):
    assert len(named(calls, "streamBeginCapture")) == 1
    assert len(named(calls, "graphLaunch")) >= 2
    assert not named(calls, "deviceSynchronize")

    captured = [call for call in calls if call[2]]
    assert {name for name, _, _ in captured} <= CAPTURABLE
    assert {copy[3] for copy in named(captured, "memcpyAsync")} <= {ON_DEVICE}
    streams = {launch[8] for launch in named(captured, "launchKernel")}
    assert streams == {stream for stream, *_ in named(calls, "streamBeginCapture")}
    grids = np.array([launch[1:4] for launch in named(calls, "launchKernel")])
    assert ((grids >= 1) & (grids <= [2**31 - 1, 65_535, 65_535])).all()


@with_triton
@pytest.mark.parametrize("n_problems", [1, 3])
def test_the_work_of_a_graph_allocates_nothing(driverless, n_problems):
    """The pool would lend that memory out again, while the graph still writes to it."""
    from xpkmeans._engines.cuda import CudaEngine

    X = driverless.cupy.empty((6000, 17), "float32")
    data = Data(X, None, namespace(X), X.device, np.float32, np.float64, n_problems=n_problems)
    _, graph = CudaEngine(data)._record(X[:300].astype("float64"))
    with driverless.cupy.cuda.using_allocator(lambda size: pytest.fail(f"it took {size} bytes")):
        graph.launch()


@with_triton
def test_an_unchecked_assign_never_waits(driverless):
    X = driverless.cupy.empty((100_000, 32), "float32")
    xpkmeans.assign(X, X[:100])  # probes the device
    with driverless.recording() as calls:
        xpkmeans.assign(X, X[:100], check_finite=False)
    assert named(calls, "launchKernel")
    assert not [name for name, _, _ in calls if "Synchronize" in name]


@with_triton
@pytest.mark.filterwarnings("ignore:X has only 0 distinct rows")
@pytest.mark.parametrize("memory_limit", [None, 200_000_000])
def test_pinned_memory_is_bounded(driverless, memory_limit):
    X = np.zeros((1_000_000, 32), "float32")
    driverless.cupy.get_default_pinned_memory_pool().free_all_blocks()
    with driverless.recording() as calls:
        xpkmeans.kmeans(X, 8, init=X[:8], device="cuda", memory_limit=memory_limit)
    assert sum(copy[2] for copy in named(calls, "memcpyAsync")) >= X.nbytes
    assert sum(size for size, _ in named(calls, "hostAlloc")) <= 40 << 20


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("negative", lambda values: values.astype("float32"), "another type"),
        ("negative", lambda values: values[:1], "another shape"),
        ("transpose", lambda values: values.T.copy(), "loses C order"),
        ("asnumpy", np.copy, "waits for the GPU"),
    ],
)
def test_the_witness_notices_a_difference(machine, name, function, message):
    import cupy

    def impostor(values):
        return function(values)

    impostor.__name__ = name
    with pytest.raises(AssertionError, match=message):
        lift(impostor)(cupy.ones((2, 3)))
