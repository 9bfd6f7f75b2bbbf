"""Chooses the device and the engine."""

import os
import re
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import array_api_compat as compat
import numpy as np

from .._data import Data
from .._engines.portable import PortableEngine
from .._engines.protocol import Engine
from .._namespace import Array, to_host
from . import gpu
from .notice import warn
from .options import choice
from .transfer import location, to_cupy

Result = TypeVar("Result")
EngineFactory: TypeAlias = Callable[[Data], Engine]
Job: TypeAlias = Callable[[Array, EngineFactory], Result]
"""(X on the chosen device, the chosen engine) -> the result, in the caller's terms."""

# Below n * k * (d + 8), the portable engine ends before Numba could even be imported.
_TINY_WORK = 1 << 18
# n * k * (d + 8) * passes from which host data is worth a GPU. See docs/devices.md.
_GPU_WORK = 1 << 36


def run_placed(
    job: Job[Result], X: Array, k: int, passes: int, device: object, engine: str
) -> Result:
    """Run `job`, which will pass over X about `passes` times, where `device` and `engine` say."""
    portable = choice("engine", engine, ("auto", "portable")) == "portable"
    requested, home = _requested_device(device), location(X)
    work = X.shape[0] * k * (X.shape[1] + 8)

    if requested == "cuda" and home.startswith("cuda"):
        requested = home
    if requested.startswith("cuda") or (requested == "auto" and home.startswith("cuda")):
        target = home if requested == "auto" else requested
        card = gpu.probe(int(target[5:]) if ":" in target else None)
        if isinstance(card, gpu.Card):
            return _run_on_gpu(job, X, k, card, portable)
        if target != home:
            raise RuntimeError(f"device={requested!r} cannot be used: {card}")
        if card.is_surprising:
            warn(f"using the slower portable engine: {card}")
        return job(X, PortableEngine)

    is_host_library = (
        isinstance(X, np.ndarray) or compat.is_torch_array(X) or compat.is_jax_array(X)
    )
    if requested == "auto" and not (home == "cpu" and is_host_library):
        return job(X, PortableEngine)

    if requested == "auto" and work * passes >= _GPU_WORK:
        card = gpu.probe(None)
        if isinstance(card, gpu.Card):
            try:
                return _run_on_gpu(job, X, k, card, portable)
            except gpu.GpuMemoryError as error:
                warn(f"clustering on the CPU: {error}")
        elif card.is_surprising:
            gpu.warn_once(f"clustering on the CPU: {card}")

    if portable or work < _TINY_WORK:
        return job(to_host(X), PortableEngine)
    from .._engines.cpu import CpuEngine

    return job(to_host(X), CpuEngine)


def _requested_device(device: object) -> str:
    name, source = str(device), "device"
    if name == "auto":
        name, source = os.environ.get("XPKMEANS_DEVICE") or "auto", "XPKMEANS_DEVICE"
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError(
            f"{source}={name!r} is not a device; use 'auto', 'cpu', 'cuda' or 'cuda:N'"
        )
    return name


def _run_on_gpu(job: Job[Result], X: Array, k: int, card: gpu.Card, portable: bool) -> Result:
    with gpu.working_on(card):
        return job(to_cupy(X), PortableEngine if portable else card.engine())
