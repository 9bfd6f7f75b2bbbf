"""Chooses the device and the engine, and runs a job there."""

import functools
import os
import re
import sys
import traceback
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import array_api_compat as compat
import numpy as np

from .._engines.base import Engine
from .._engines.portable import PortableEngine, TinyEngine
from .._engines.sparse import SparseEngine
from .._ops.data import Data
from .._ops.namespace import Array, to_host
from .._runtime.availability import kernel_problem
from .._runtime.cores import limited_to, thread_limit
from . import gpu
from .source import Source
from .transfer import gpu_index, location, to_cupy
from .warnings import warn

# Below this n * k * (d + 8), NumPy keeps up with compiled peers, so Numba is not worth its wait.
_TINY_WORK = 1 << 16

# A pass on the CPU costs n * (k + _ROW_CENTERS) * (d + _SCORE_COLUMNS) operations.
_ROW_CENTERS = 32
_SCORE_COLUMNS = 8
_OPERATIONS_PER_CORE_SECOND = 1e11
# What starting CuPy, CUDA and the cached kernels takes beyond starting Numba.
_GPU_START_SECONDS = 1.0
_UPLOAD_BYTES_PER_SECOND = 6e9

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
    """Whether host rows are worth starting a GPU for, and moving there.

    It goes by the shape and the cores alone, not by what has run before, so that one call always
    lands on the same device. `python -m benchmarks gpu-placement` times both ways.
    """
    n, d = X.shape
    operations = passes * n * (k + _ROW_CENTERS) * (d + _SCORE_COLUMNS)
    core_seconds = operations / _OPERATIONS_PER_CORE_SECOND
    if core_seconds <= _GPU_START_SECONDS:  # a tiny job would notice the counting of cores
        return False
    return core_seconds / thread_limit() > _GPU_START_SECONDS + X.nbytes / _UPLOAD_BYTES_PER_SECOND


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
    n, d = X.shape
    is_tiny = n // n_problems * k * (d + 8) < _TINY_WORK
    engine = _cpu_engine(X.is_sparse, is_tiny, resources.is_portable)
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


def _cpu_engine(is_sparse: bool, is_tiny: bool, is_portable: bool) -> type[Engine]:
    if is_tiny and not (is_sparse or is_portable):
        return TinyEngine
    if is_portable or is_tiny or not _can_compile():
        return SparseEngine if is_sparse else PortableEngine
    if is_sparse:
        from .._engines.sparse.compiled import CompiledSparseEngine

        return CompiledSparseEngine
    from .._engines.cpu import CpuEngine

    return CpuEngine


@functools.cache  # so it warns once
def _can_compile() -> bool:
    problem = kernel_problem()
    if problem and problem.is_surprising:
        warn(
            f"using the slower portable engine: {problem.cause}; "
            "reinstall xpkmeans to get a Numba that it supports"
        )
    return problem is None
