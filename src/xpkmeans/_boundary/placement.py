"""Chooses the device and the engine."""

import os
import re
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import array_api_compat as compat
import numpy as np

from .._data import Data
from .._engines import direct
from .._engines.portable import PortableEngine
from .._engines.protocol import Engine
from .._namespace import Array, to_host
from . import gpu
from .options import choice
from .payoff import repays_gpu
from .transfer import gpu_index, location, to_cupy

Result = TypeVar("Result")
EngineFactory: TypeAlias = Callable[[Data], Engine]
Job: TypeAlias = Callable[[Array, EngineFactory], Result]
"""(X on the chosen device, the chosen engine) -> the result, in the caller's terms."""

# Below n * k * (d + 8), the portable engine ends before Numba could even be imported.
_TINY_WORK = 1 << 18

_DEVICE = re.compile(r"auto|cpu|cuda(:[0-9]+)?")


def run_placed(
    job: Job[Result], X: Array, k: int, passes: int, device: object, engine: str
) -> Result:
    """Run `job`, which will pass over X about `passes` times, where `device` and `engine` say."""
    portable = choice("engine", engine, ("auto", "portable")) == "portable"
    (source, target), home = _requested_device(device), location(X)
    if target in ("auto", "cuda") and gpu_index(home) is not None:
        target = home

    with np.errstate(under="ignore"):  # harmless here, even where the caller has it raise
        if target.startswith("cuda"):
            return _run_on_named_gpu(job, X, source, target, portable)
        if target == "auto" and not (home == "cpu" and _has_host_arrays(X)):
            return job(X, PortableEngine)
        if target == "auto" and repays_gpu(X, k, passes):
            try:
                found = gpu.probe(None)
                if isinstance(found, int):
                    return _run_on_gpu(job, X, found, portable)
                gpu.warn_once("clustering on the CPU", found)
            except gpu.GpuMemoryError as error:
                gpu.warn_once("clustering on the CPU", error)
        return job(to_host(X), PortableEngine if portable else _cpu_engine(X, k))


def _requested_device(device: object) -> tuple[str, str]:
    """Who asks, and for which device."""
    source, name = "device", str(device)
    if name == "auto":
        source, name = "XPKMEANS_DEVICE", os.environ.get("XPKMEANS_DEVICE") or "auto"
    if not _DEVICE.fullmatch(name):
        raise ValueError(
            f"{source}={name!r} is not a device; use 'auto', 'cpu', 'cuda' or 'cuda:N'"
        )
    return source, name


def _has_host_arrays(X: Array) -> bool:
    """Whether X's library can be believed when it says "cpu". Others may only be simulating."""
    return isinstance(X, np.ndarray) or compat.is_torch_array(X) or compat.is_jax_array(X)


def _run_on_named_gpu(
    job: Job[Result], X: Array, source: str, target: str, portable: bool
) -> Result:
    index = gpu_index(target)
    found = gpu.probe(index)
    if isinstance(found, int):
        return _run_on_gpu(job, X, found, portable)
    if index is None or target != location(X):
        raise RuntimeError(f"{source}={target!r} cannot be used: {found}")
    if compat.is_cupy_array(X):
        raise RuntimeError(f"X is on {target}, which cannot be used: {found}")
    # The library that put X on this GPU can compute there without CuPy.
    if not portable:
        gpu.warn_once("using the slower portable engine", found)
    with gpu.explaining_memory(index):
        return job(X, PortableEngine)


def _run_on_gpu(job: Job[Result], X: Array, index: int, portable: bool) -> Result:
    import cupy

    with gpu.explaining_memory(index), cupy.cuda.Device(index):
        make_engine = PortableEngine if portable else _gpu_engine(index)
        return job(to_cupy(X), make_engine)


def _gpu_engine(index: int) -> EngineFactory:
    if problem := gpu.kernel_problem(index):
        gpu.warn_once(f"using the slower portable engine on cuda:{index}", problem)
        return PortableEngine
    from .._engines.cuda import CudaEngine

    return CudaEngine


def _cpu_engine(X: Array, k: int) -> EngineFactory:
    n, d = X.shape
    if n * k * (d + 8) < _TINY_WORK:
        return direct.DirectEngine if n <= direct.MAX_ROWS else PortableEngine
    from .._engines.cpu import CpuEngine

    return CpuEngine
