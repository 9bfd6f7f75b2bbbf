"""Chooses the device and the engine."""

import os
import re
import sys
import traceback
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

import array_api_compat as compat
import numpy as np

from .._api.options import choice
from .._engines.base import Engine, EngineFactory
from .._engines.portable import PortableEngine
from .._engines.portable.tiny import TinyEngine
from .._ops.data import Data
from .._ops.namespace import Array, to_host
from .._runtime.cores import thread_limit
from . import gpu
from .source import Source
from .transfer import gpu_index, location, to_cupy


class Placement(NamedTuple):
    """Where the passes over the rows run."""

    name: str
    fetch: Callable[[Array], Array]
    """Brings a dense array there, with no copy if it is there already."""
    make_engine: EngineFactory


Result = TypeVar("Result")
Job: TypeAlias = Callable[[Placement], Result]

# Below this n * k * (d + 8), NumPy keeps up with compiled peers, so Numba is not worth its wait.
_TINY_WORK = 1 << 16

_DEVICE = re.compile(r"auto|cpu|cuda(:[0-9]+)?")


def run_placed(
    job: Job[Result], X: Source, k: int, passes: int, device: object, engine: str
) -> Result:
    """Run `job`, which will pass over X about `passes` times, where `device` and `engine` say."""
    try:
        return _run_placed(job, X, k, passes, device, engine)
    except (Exception, KeyboardInterrupt) as error:
        # Else whoever holds the error holds pinned memory, or the shards on Dask's workers.
        if X.kind != "memory":
            traceback.clear_frames(error.__traceback__)
        raise


def _run_placed(
    job: Job[Result], X: Source, k: int, passes: int, device: object, engine: str
) -> Result:
    portable = choice("engine", engine, ("auto", "portable")) == "portable"
    (asker, target), home = _requested_device(device), location(X.model)
    if X.kind == "dask":
        return job(_workers_site(X, k, asker, target, portable))
    if target in ("auto", "cuda") and gpu_index(home) is not None:
        target = home

    with np.errstate(under="ignore"):  # harmless here, even where the caller has it raise
        if target.startswith("cuda"):
            return _run_on_named_gpu(job, X, asker, target, portable)
        if target == "auto" and not (home == "cpu" and _has_host_arrays(X.model)):
            return _run_in_own_library(job, X, home)
        if target == "auto" and not X.is_sparse and repays_gpu(X, k, passes):
            try:
                found = gpu.probe(None)
                if isinstance(found, int):
                    return _run_on_gpu(job, X, found, portable)
                gpu.warn_once("clustering on the CPU", found)
            except gpu.GpuMemoryError as error:
                gpu.warn_once("clustering on the CPU", error)
        return job(Placement("cpu", to_host, _cpu_engine(X, k, portable)))


def _requested_device(device: object) -> tuple[str, str]:
    """Who asks, and for which device."""
    asker, name = "device", str(device)
    if name == "auto":
        asker, name = "XPKMEANS_DEVICE", os.environ.get("XPKMEANS_DEVICE") or "auto"
    if not _DEVICE.fullmatch(name):
        raise ValueError(f"{asker}={name!r} is not a device; use 'auto', 'cpu', 'cuda' or 'cuda:N'")
    return asker, name


def _has_host_arrays(X: Array) -> bool:
    """Whether X's library can be believed when it says "cpu". Others may only be simulating."""
    return isinstance(X, np.ndarray) or compat.is_torch_array(X) or compat.is_jax_array(X)


def _run_in_own_library(job: Job[Result], X: Source, place: str) -> Result:
    placement = Placement(place, _as_it_is, PortableEngine)
    if not compat.is_jax_array(X.model):
        return job(placement)
    # By default JAX multiplies float32 matrices in TF32 on GPUs, and in bfloat16 on TPUs.
    with sys.modules["jax"].default_matmul_precision("highest"):
        return job(placement)


def _as_it_is(array: Array) -> Array:
    return array


def _run_on_named_gpu(
    job: Job[Result], X: Source, asker: str, target: str, portable: bool
) -> Result:
    index = gpu_index(target)
    found = gpu.probe(index)
    if isinstance(found, int):
        return _run_on_gpu(job, X, found, portable)
    if index is None or target != location(X.model):
        raise RuntimeError(f"{asker}={target!r} cannot be used: {found}")
    if compat.is_cupy_array(X.model):
        raise RuntimeError(f"X is on {target}, which cannot be used: {found}")
    # The library that put X on this GPU can compute there without CuPy.
    if not portable:
        gpu.warn_once("using the slower portable engine", found)
    with gpu.explaining_memory(index):
        return _run_in_own_library(job, X, target)


def _run_on_gpu(job: Job[Result], X: Source, index: int, portable: bool) -> Result:
    import cupy

    with gpu.explaining_memory(index), cupy.cuda.Device(index):
        make_engine = _sparse_engine(portable) if X.is_sparse else _gpu_engine(index, portable)
        return job(Placement(f"cuda:{index}", to_cupy, make_engine))


def _workers_site(X: Source, k: int, asker: str, target: str, portable: bool) -> Placement:
    """Dask's chunks are clustered where they live, each on its worker's own GPU if on any."""
    if target == "cpu" or (target == "auto" and not compat.is_cupy_array(X.model)):
        return Placement("cpu", to_host, _cpu_engine(X, k, portable))
    if gpu_index(target) is not None:
        raise ValueError(f"{asker}={target!r} names one GPU, but Dask's workers choose; use 'cuda'")
    return Placement("cuda", _to_workers_gpu, partial(_workers_engine, portable=portable))


def _to_workers_gpu(array: Array) -> Array:
    gpu.require_for_worker()
    return to_cupy(array)


def _workers_engine(data: Data, portable: bool) -> Engine:
    return _gpu_engine(data.X.device.id, portable)(data)


def _gpu_engine(index: int, portable: bool = False) -> EngineFactory:
    if portable:
        return PortableEngine
    if problem := gpu.kernel_problem(index):
        gpu.warn_once(f"using the slower portable engine on cuda:{index}", problem)
        return PortableEngine
    from .._engines.cuda import CudaEngine

    return CudaEngine


def _cpu_engine(X: Source, k: int, portable: bool) -> EngineFactory:
    n, d = X.shape
    is_tiny = n * k * (d + 8) < _TINY_WORK
    if X.is_sparse:
        return _sparse_engine(portable or is_tiny)
    if portable:
        return PortableEngine
    if is_tiny:
        return TinyEngine
    from .._engines.cpu import CpuEngine

    return CpuEngine


def _sparse_engine(portable: bool) -> EngineFactory:
    from .._engines.sparse import sparse_engine

    return partial(sparse_engine, portable=portable)


# A pass on the CPU costs n * (k + _ROW_CENTERS) * (d + _SCORE_COLUMNS) operations.
_ROW_CENTERS = 32
_SCORE_COLUMNS = 8
_OPERATIONS_PER_CORE_SECOND = 1e11
_START_SECONDS = 1.0
"""What starting CuPy, CUDA and the cached kernels takes beyond starting Numba."""
_UPLOAD_BYTES_PER_SECOND = 6e9


def repays_gpu(X: Source, k: int, passes: int) -> bool:
    n, d = X.shape
    operations = passes * n * (k + _ROW_CENTERS) * (d + _SCORE_COLUMNS)
    core_seconds = operations / _OPERATIONS_PER_CORE_SECOND
    if core_seconds <= _START_SECONDS:  # a tiny job would notice the counting of cores
        return False
    cpu_seconds = core_seconds / thread_limit()
    return cpu_seconds > _START_SECONDS + X.nbytes / _UPLOAD_BYTES_PER_SECOND
