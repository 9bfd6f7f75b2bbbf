"""Finds out whether a GPU works, on first need, and says why if it does not."""

import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .._data import Data
from .._engines.portable import PortableEngine
from .._engines.protocol import Engine
from .notice import warn

_INSTALL = "install xpkmeans with the extra that matches the driver, cuda12 or cuda13"
_NO_DRIVER = {34, 35}  # cudaErrorStubLibrary, cudaErrorInsufficientDriver
_NO_DEVICE = 100
_NOT_INITIALISED = 3  # what CUDA answers in the child of a process that had used it


class GpuMemoryError(MemoryError):
    """The job does not fit the GPU's free memory."""


@dataclass(frozen=True, slots=True)
class Unavailable:
    cause: str
    remedy: str
    is_surprising: bool
    """Whether there is a GPU that the user would expect to work."""

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}"


@dataclass(frozen=True, slots=True)
class Card:
    """A GPU on which CuPy has run a kernel."""

    index: int

    def engine(self) -> Callable[[Data], Engine]:
        """The fastest engine that works here. The card must be the current device."""
        problem = kernel_problem(self)
        if problem is None:
            from .._engines.cuda import CudaEngine

            return CudaEngine
        if problem.is_surprising:
            warn_once(f"using the slower portable engine on cuda:{self.index}: {problem}")
        return PortableEngine


_first_process_on_gpu: int | None = None
_FORKED = Unavailable(
    "CUDA does not work in a child forked from a process that has used it",
    "start workers with the 'spawn' or 'forkserver' method",
    is_surprising=True,
)


def probe(index: int | None) -> Card | Unavailable:
    """The GPU of that index, or CuPy's current one."""
    if _first_process_on_gpu not in (None, os.getpid()):
        return _FORKED
    count = count_devices()
    if isinstance(count, Unavailable):
        return count
    if index is None:
        index = sys.modules["cupy"].cuda.runtime.getDevice()
    if index >= count:
        return Unavailable(
            f"there is no cuda:{index}", f"use an index from 0 to {count - 1}", is_surprising=True
        )
    return _try_kernel(index)


@functools.cache
def count_devices() -> int | Unavailable:
    global _first_process_on_gpu
    try:
        import cupy
    except Exception as error:  # a broken installation fails in many ways
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return Unavailable("CuPy is not installed", _INSTALL, is_surprising=False)
        remedy = f"keep one CuPy build only: {_INSTALL}"
        return Unavailable(f"CuPy fails to import ({_brief(error)})", remedy, _has_driver())
    try:
        count: int = cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        status = getattr(error, "status", None)
        if status == _NOT_INITIALISED:
            return _FORKED
        if status == _NO_DEVICE:
            return Unavailable("no GPU is visible", "check CUDA_VISIBLE_DEVICES", False)
        if status in _NO_DRIVER and not _has_driver():
            return Unavailable("there is no NVIDIA driver", "install one, or use the CPU", False)
        remedy = f"update the driver, or {_INSTALL}"
        return Unavailable(f"CUDA does not start ({_brief(error)})", remedy, _has_driver())
    _first_process_on_gpu = os.getpid()
    return count


@functools.cache
def kernel_problem(card: Card) -> Unavailable | None:
    """Why the CUDA engine cannot run on `card`, if it cannot."""
    import cupy

    capability = int(cupy.cuda.Device(card.index).compute_capability)
    if capability < 80:
        cause = f"its compute capability is {capability / 10}"
        return Unavailable(cause, "the CUDA engine needs 8.0 or more", is_surprising=False)
    if importlib.util.find_spec("triton") is None:
        return Unavailable("Triton is not installed", f"on Linux, {_INSTALL}", is_surprising=False)
    try:
        from .._engines.cuda.self_check import self_check

        with cupy.cuda.Device(card.index):
            self_check()
    except MemoryError:
        raise  # says nothing about the kernels, so it is not remembered
    except Exception as error:
        cause = f"the CUDA engine failed its self-check ({_brief(error)})"
        return Unavailable(cause, "try another Triton release, 3.6 or later", is_surprising=True)
    return None


@contextlib.contextmanager
def working_on(card: Card) -> Iterator[None]:
    """Make `card` the current device, and explain a lack of memory."""
    import cupy

    with cupy.cuda.Device(card.index) as device:
        try:
            yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            free, total = device.mem_info
            raise GpuMemoryError(
                f"cuda:{card.index} has too little memory: {error} {free:,} of {total:,} bytes "
                "are free; release what other libraries cache there, or pass device='cpu'"
            ) from None


@functools.cache
def warn_once(message: str) -> None:
    warn(message)


_working_cards: dict[int, Card] = {}


def _try_kernel(index: int) -> Card | Unavailable:
    """A GPU can be visible while compiling for it fails. A failure, such as full memory, may pass."""
    import cupy

    if index not in _working_cards:
        try:
            with cupy.cuda.Device(index):
                (cupy.arange(2) + 1).get()
        except Exception as error:
            cause = f"CuPy cannot run a kernel on cuda:{index} ({_brief(error)})"
            return Unavailable(cause, f"free its memory, or {_INSTALL}", is_surprising=True)
        _working_cards[index] = Card(index)
    return _working_cards[index]


def _has_driver() -> bool:
    windows = Path(os.environ.get("SYSTEMROOT", "/"), "System32", "nvcuda.dll")
    return any(path.exists() for path in (Path("/dev/nvidiactl"), Path("/dev/dxg"), windows))


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
