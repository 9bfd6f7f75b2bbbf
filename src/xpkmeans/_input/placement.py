"""Chooses the device and the engine, and runs a job there."""

import os
import re
import sys
import traceback
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import array_api_compat as compat
import numpy as np

from .._engines.base import Engine
from .._engines.portable import PortableEngine
from .._engines.sparse import SparseEngine
from .._kernels.engine import HostEngine, TinyHostEngine
from .._kernels.loader import loader
from .._ops.data import Data
from .._ops.namespace import Array, to_host
from .._runtime.cores import limited_to, thread_limit
from . import gpu
from .source import Source
from .transfer import gpu_index, location, to_cupy

# Below this n * k * (d + 8), whole tables take NumPy the least time.
_TINY_WORK = 1 << 16

# A pass on the CPU costs n * (k + _ROW_CENTERS) * (d + _SCORE_COLUMNS) operations.
_ROW_CENTERS = 32
_SCORE_COLUMNS = 8
_OPERATIONS_PER_CORE_SECOND = 1e11
_PORTABLE_OPERATIONS_PER_SECOND = 2e10
_STORED_VALUE_COLUMNS = 10  # what a value of a sparse matrix counts as
# What starting CuPy, CUDA and the cached kernels takes beyond starting Numba.
_GPU_START_SECONDS = 1.0
_UPLOAD_BYTES_PER_SECOND = 6e9
# What a call on a GPU takes however small it is.
_GPU_CALL_SECONDS = 1.5e-3
_GPU_PASS_SECONDS = 2.5e-4

_DEVICE = re.compile(r"auto|cpu|cuda(:[0-9]+)?")


class Resources(NamedTuple):
    """The options that say what a call may use."""

    device: object
    is_portable: bool
    memory_limit: int | None
    n_threads: int | None


class Placement(NamedTuple):
    """Where the passes over the rows run."""

    device: str
    fetch: Callable[[Array], Array]
    """Brings a dense array there, with no copy if it is there already."""
    engine: type[Engine]
    memory_limit: int | None = None
    uses_numpy: bool = False
    """Whether the engine works on NumPy arrays, so that reading a value costs nothing."""


Result = TypeVar("Result")
Job: TypeAlias = Callable[[Placement], Result]


def run_placed(
    job: Job[Result], X: Source, k: int, passes: int, resources: Resources, n_problems: int = 1
) -> Result:
    """Run `job`, which will pass over X about `passes` times, with what `resources` allow.

    X may stand for several problems, end to end. The engine then suits one of them.
    """
    try:
        # Underflow is harmless here, even where the caller has it raise.
        with limited_to(resources.n_threads), np.errstate(under="ignore"):
            return _run_placed(job, X, k, passes, resources, n_problems)
    except (Exception, KeyboardInterrupt) as error:
        # Else whoever holds the error holds pinned memory, or the shards on Dask's workers.
        if X.kind != "memory":
            traceback.clear_frames(error.__traceback__)
        raise


def is_faster_on_gpu(X: Source, k: int, passes: int) -> bool:
    """Whether host rows are worth moving to a GPU. `python -m benchmarks gpu-placement` times both.

    A GPU is started once the calls so far, this one included, would have saved what that takes.
    """
    n, d = X.shape
    operations = passes * n * (k + _ROW_CENTERS) * (d + _SCORE_COLUMNS)
    core_seconds = operations / _OPERATIONS_PER_CORE_SECOND
    upload_seconds = X.nbytes / _UPLOAD_BYTES_PER_SECOND
    gpu_seconds = _GPU_CALL_SECONDS + passes * _GPU_PASS_SECONDS + upload_seconds
    found, is_started = gpu.findings, bool(gpu.findings.cards)
    found.core_seconds += core_seconds
    # A short script would notice the counting of cores.
    if core_seconds <= gpu_seconds or not (is_started or found.core_seconds > _GPU_START_SECONDS):
        return False
    saving = core_seconds / thread_limit() - gpu_seconds
    found.seconds_to_save += max(saving, 0)
    return saving > 0 and (is_started or found.seconds_to_save > _GPU_START_SECONDS)


def _run_placed(
    job: Job[Result], X: Source, k: int, passes: int, resources: Resources, n_problems: int
) -> Result:
    (option, target), home = _requested_device(resources.device), location(X.model)
    if X.kind == "dask":
        if target.startswith("cuda") or (target == "auto" and compat.is_cupy_array(X.model)):
            return job(_on_workers_gpus(option, target, resources))
        target = "cpu"
    elif target in ("auto", "cuda") and gpu_index(home) is not None:
        target = home

    if target.startswith("cuda"):
        return _run_on_named_gpu(job, X, option, target, resources)
    if target == "auto" and not (home == "cpu" and _has_host_arrays(X.model)):
        return _run_in_own_library(job, X, home, resources)
    if target == "auto" and not X.is_sparse and is_faster_on_gpu(X, k, passes):
        try:
            found = gpu.probe(None)
            if isinstance(found, int):
                return _run_on_gpu(job, X, found, resources)
            gpu.warn_once("clustering on the CPU", found)
        except gpu.GpuMemoryError as error:
            gpu.warn_once("clustering on the CPU", error)
    loader.foreseen = _portable_seconds(X, k, passes)
    engine = _host_engine(X, k, n_problems, resources.is_portable)
    return job(Placement("cpu", to_host, engine, resources.memory_limit, uses_numpy=True))


def _requested_device(device: object) -> tuple[str, str]:
    """The option or variable that decides, and the device that it names."""
    option, name = "device", str(device)
    if name == "auto":
        option, name = "XPKMEANS_DEVICE", os.environ.get("XPKMEANS_DEVICE") or "auto"
    if not _DEVICE.fullmatch(name):
        raise ValueError(
            f"{option}={name!r} is not a device; use 'auto', 'cpu', 'cuda' or 'cuda:N'"
        )
    return option, name


def _has_host_arrays(X: Array) -> bool:
    """Whether X's library can be believed when it says "cpu". Others may only be simulating."""
    return isinstance(X, np.ndarray) or compat.is_torch_array(X) or compat.is_jax_array(X)


def _run_in_own_library(job: Job[Result], X: Source, device: str, resources: Resources) -> Result:
    placement = Placement(device, _as_it_is, PortableEngine, resources.memory_limit)
    if not compat.is_jax_array(X.model):
        return job(placement)
    # By default JAX multiplies float32 matrices in TF32 on GPUs, and in bfloat16 on TPUs.
    with sys.modules["jax"].default_matmul_precision("highest"):
        return job(placement)


def _as_it_is(array: Array) -> Array:
    return array


def _run_on_named_gpu(
    job: Job[Result], X: Source, option: str, target: str, resources: Resources
) -> Result:
    index = gpu_index(target)
    found = gpu.probe(index)
    if isinstance(found, int):
        return _run_on_gpu(job, X, found, resources)
    if index is None or target != location(X.model):
        raise RuntimeError(f"{option}={target!r} cannot be used: {found}")
    if compat.is_cupy_array(X.model):
        raise RuntimeError(f"X is on {target}, which cannot be used: {found}")
    # The library that put X on this GPU can compute there without CuPy.
    if not resources.is_portable:
        gpu.warn_once("using the slower portable engine", found)
    with gpu.explaining_memory(index):
        return _run_in_own_library(job, X, target, resources)


def _run_on_gpu(job: Job[Result], X: Source, index: int, resources: Resources) -> Result:
    import cupy

    with gpu.explaining_memory(index), cupy.cuda.Device(index):
        engine = SparseEngine if X.is_sparse else _gpu_engine(index, resources.is_portable)
        return job(Placement(f"cuda:{index}", to_cupy, engine, resources.memory_limit))


def _on_workers_gpus(option: str, target: str, resources: Resources) -> Placement:
    """Dask's chunks are clustered where they live, each on its worker's own GPU."""
    if gpu_index(target) is not None:
        raise ValueError(
            f"{option}={target!r} names one GPU, but Dask's workers choose; use 'cuda'"
        )
    engine = PortableEngine if resources.is_portable else _WorkersEngine
    return Placement("cuda", _to_workers_gpu, engine, resources.memory_limit)


def _to_workers_gpu(array: Array) -> Array:
    gpu.require_for_worker()
    return to_cupy(array)


class _WorkersEngine(PortableEngine):
    """Stands for the engine of a Dask worker's GPU, which only that worker can choose."""

    def __new__(cls, data: Data) -> Engine:  # type: ignore[misc]
        return _gpu_engine(data.X.device.id, is_portable=False)(data)


def _gpu_engine(index: int, is_portable: bool) -> type[Engine]:
    if is_portable:
        return PortableEngine
    if problem := gpu.kernel_problem(index):
        gpu.warn_once(f"using the slower portable engine on cuda:{index}", problem)
        return PortableEngine
    from .._engines.cuda import CudaEngine

    return CudaEngine


def _host_engine(X: Source, k: int, n_problems: int, is_portable: bool) -> type[Engine]:
    n, d = X.shape
    if is_portable:
        return SparseEngine if X.is_sparse else PortableEngine
    return TinyHostEngine if n // n_problems * k * (d + 8) < _TINY_WORK else HostEngine


def _portable_seconds(X: Source, k: int, passes: int) -> float:
    """To within a factor of two or so."""
    n, d = X.shape
    values = n * d if X.n_stored is None else _STORED_VALUE_COLUMNS * X.n_stored
    operations = max(passes, 1) * (values + n * _SCORE_COLUMNS) * (k + _ROW_CENTERS)
    return operations / _PORTABLE_OPERATIONS_PER_SECOND
