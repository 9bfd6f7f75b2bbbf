"""The backends: each is an array library, a device and an engine that must keep every promise."""

import contextlib
import sys
from typing import ClassVar
from unittest import mock

import array_api_compat as compat
import kernels
import ml_dtypes  # noqa: F401  # teaches NumPy the name "bfloat16"
import numpy as np

import xpkmeans
from xpkmeans._engines.portable import PortableEngine, TinyEngine
from xpkmeans._input import budget, loading, placement
from xpkmeans._input.preprocessing import Preprocessing
from xpkmeans._input.source import as_source
from xpkmeans._ops.data import Data
from xpkmeans._ops.namespace import namespace, to_host

from . import cupy_standin


class Backend:
    """Takes NumPy arrays to a device, and calls xpkmeans there."""

    engine = "portable"
    device = "cpu"
    options: ClassVar = {}
    max_rows = sys.maxsize
    """Large cases scale down to this."""
    lacks = ()
    """Dtypes that the library does not have."""
    spared = ()
    """The markers of the tests that do not apply."""

    def active(self):
        """A context in which the backend works."""
        return contextlib.nullcontext()

    def put(self, values):
        return np.asarray(values)

    def engine_class(self):
        return PortableEngine

    def rows(self, wanted):
        return min(wanted, self.max_rows)

    def native_kmeans(self, X, k, **options):
        """`kmeans` on arguments as they are, with the result as it comes."""
        result = xpkmeans.kmeans(X, k, **self.options, **options)
        assert (result.engine, result.device) == (self.engine, self.device)
        return result

    def native_assign(self, X, centers, **options):
        return xpkmeans.assign(X, centers, **self.options, **options)

    def kmeans(self, X, k, *, random_state=0, **options):
        """`kmeans` from NumPy to NumPy, by way of the backend."""
        return self.native_kmeans(self.put(X), k, random_state=random_state, **options).to_numpy()

    def assign(self, X, centers, **options):
        return tuple(map(to_host, self.native_assign(self.put(X), centers, **options)))

    def make_engine(self, X, weights=None):
        """The engine on `X` as it is, unchecked and unscaled."""
        is_single = X.dtype not in (np.float64, np.int16, np.uint16)
        X, weights = self.put(X), None if weights is None else self.put(weights)
        xp = namespace(X)
        dtype = xp.float32 if is_single else xp.float64
        return self.engine_class()(Data(X, weights, xp, compat.device(X), dtype, xp.float64))


class Numpy(Backend):
    options: ClassVar = {"device": "cpu", "engine": "portable"}


class Cpu(Backend):
    engine = "cpu"
    options: ClassVar = {"device": "cpu"}

    def active(self):
        return kernels.ready()

    def engine_class(self):
        from xpkmeans._engines.cpu import CpuEngine

        return CpuEngine


class Tiny(Backend):
    """The engine for tiny jobs, which holds an n x k table, whatever the size."""

    options: ClassVar = {"device": "cpu"}
    max_rows = 8192

    @contextlib.contextmanager
    def active(self):
        with kernels.never_ready(), mock.patch.object(placement, "_TINY_WORK", 1 << 26):
            yield

    def engine_class(self):
        return TinyEngine


class Sharded(Cpu):
    spared = ("engine",)

    def make_engine(self, X, weights=None):
        X, where = as_source(self.put(X)), placement.Placement("cpu", to_host, self.engine_class())
        return loading.load(X, where, Preprocessing(to_host, X.is_single), weights, 1, 0)[0]


class Streamed(Sharded):
    """Any X in three chunks: one is kept, and two are read again unless they can be skipped."""

    @contextlib.contextmanager
    def active(self):
        def plan_chunks(X, *_):
            return budget.Chunking(X.shape[0] * 2 // 5 + 1, 0, n_kept=1, can_skip=True)

        with super().active(), mock.patch.object(loading, "plan_chunks", plan_chunks):
            yield


class Dask(Sharded):
    """Uneven chunks, an empty one among them, on the calling thread."""

    max_rows = 200_000
    spared = ("engine", "large", "batches")  # a batch is read into memory

    @contextlib.contextmanager
    def active(self):
        import dask

        with super().active(), dask.config.set(scheduler="synchronous"):
            yield

    def put(self, values):
        import dask.array as da

        values = np.asarray(values)
        first = len(values) // 3
        return da.from_array(values, ((first, 0, len(values) - first), *values.shape[1:]), False)


class Strict(Backend):
    """Nothing but the standard, on a device that NumPy cannot read."""

    max_rows = 200_000
    lacks = ("float16", "bfloat16")

    def put(self, values):
        import array_api_strict as xp

        return xp.asarray(np.array(values), device=xp.Device("device1"))


class Torch(Backend):
    """PyTorch's own operations, which cluster its GPU tensors where CuPy is not installed."""

    max_rows = 200_000

    @contextlib.contextmanager
    def active(self):
        import array_api_compat.torch as xp

        def sqrt(values):
            """Correctly rounded, as PyTorch's is on a GPU but not on the CPU."""
            return xp.asarray(np.sqrt(values.numpy()))

        with (
            mock.patch.object(placement, "_has_host_arrays", lambda X: isinstance(X, np.ndarray)),
            mock.patch.object(xp, "sqrt", sqrt),
        ):
            yield

    def put(self, values):
        import torch

        values = np.array(values)
        if values.dtype == "bfloat16":
            return torch.from_numpy(values.view("int16")).view(torch.bfloat16)
        return torch.from_numpy(values)


class Cupy(Backend):
    device = "cuda:0"
    options: ClassVar = {"engine": "portable"}

    def put(self, values):
        import cupy

        return cupy.asarray(np.asarray(values))


class Cuda(Cupy):
    engine = "cuda"
    options: ClassVar = {}

    def engine_class(self):
        from xpkmeans._engines.cuda import CudaEngine

        return CudaEngine


class CupyStandIn(Cupy):
    max_rows = 200_000
    options: ClassVar = {}  # its GPU is too old for the CUDA engine

    @contextlib.contextmanager
    def active(self):
        with cupy_standin.installed() as self.machine:
            yield


class CudaInterpreted(Cuda):
    max_rows = 400
    spared = ("large",)

    @contextlib.contextmanager
    def active(self):
        with cupy_standin.installed(compute_capability="90") as self.machine:
            from xpkmeans._input import gpu

            from .interpreter import interpreted_kernels

            gpu.findings.kernels.update({0: None, 1: None})  # the self-check has its own tests
            with interpreted_kernels():
                yield


BACKENDS = {
    "cpu": Cpu,
    "numpy": Numpy,
    "tiny": Tiny,
    "streamed": Streamed,
    "dask": Dask,
    "strict": Strict,
    "torch": Torch,
    "cupy-standin": CupyStandIn,
    "cuda-interpreted": CudaInterpreted,
    "cupy": Cupy,
    "cuda": Cuda,
}
