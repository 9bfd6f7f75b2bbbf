"""Finds out whether a GPU works, on first need, and says why if it does not."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .._algorithm.update import MeanRule
from .._ops.warnings import warn

INSTALL = "install xpkmeans with the extra that matches the driver, cuda12 or cuda13"
_NOT_INITIALISED = 3  # what CUDA answers in the child of a process that had used it
_NO_DRIVER = (34, 35)  # cudaErrorStubLibrary, cudaErrorInsufficientDriver
_NO_DEVICE = 100
# CuPy, CUDA, cuBLAS, PyTorch and JAX each have their own error for it, with no common base.
_MEMORY_WORDS = ("out of memory", "alloc_failed")


class GpuMemoryError(MemoryError):
    """The job does not fit the GPU's free memory."""


@dataclass(frozen=True, slots=True)
class Unavailable:
    cause: str
    remedy: str
    is_surprising: bool = True
    """Whether there is a GPU that the user would expect to work."""

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}"


@dataclass(slots=True)
class Findings:
    """What this process has learnt, so that nothing is tried or said twice."""

    count: int | Unavailable | None = None
    process: int | None = None
    """The process that started CUDA."""
    cards: dict[int, Unavailable | None] = field(default_factory=dict)
    kernels: dict[int, Unavailable | None] = field(default_factory=dict)
    warned: set[str] = field(default_factory=set)
    core_seconds: float = 0.0
    """The estimated work of the host jobs so far."""
    seconds_to_save: float = 0.0
    """What a GPU that had been started would have saved them."""


findings = Findings()
_FORKED = Unavailable(
    "CUDA does not work in a child forked from a process that has used it",
    "start workers with the 'spawn' or 'forkserver' method",
)


def count_devices() -> int | Unavailable:
    if findings.count is None:
        findings.count = _count_devices()
    return findings.count if findings.process in (None, os.getpid()) else _FORKED


def probe(index: int | None) -> int | Unavailable:
    """`index`, or else that of the current device, if CuPy can run a kernel there."""
    count = count_devices()
    if isinstance(count, Unavailable):
        return count
    if index is None:
        index = int(sys.modules["cupy"].cuda.runtime.getDevice())
    if index >= count:
        return Unavailable(f"there is no cuda:{index}", f"use an index from 0 to {count - 1}")
    if index not in findings.cards:
        cause = f"CuPy cannot run a kernel on cuda:{index}"
        findings.cards[index] = _attempt(_run_a_kernel, index, cause, INSTALL)
    return findings.cards[index] or index


def require_for_worker() -> None:
    if not isinstance(found := probe(None), int):
        raise RuntimeError(f"a Dask worker's GPU cannot be used: {found}")


def kernel_problem(index: int) -> Unavailable | None:
    """Why the CUDA engine cannot run on a GPU that CuPy can use, if it cannot."""
    if index not in findings.kernels:
        findings.kernels[index] = _kernel_problem(index)
    return findings.kernels[index]


@contextlib.contextmanager
def explaining_memory(index: int) -> Iterator[None]:
    """Turn any library's lack of memory on that GPU into a `GpuMemoryError`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, GpuMemoryError) or not _is_lack_of_memory(error):
            raise
        raise GpuMemoryError(
            f"cuda:{index} has too little memory ({_brief(error)}); release what other "
            "libraries cache there, or pass device='cpu'"
        ) from None


def warn_once(consequence: str, problem: Unavailable | GpuMemoryError) -> None:
    """Warn of a problem, unless the user has no reason to expect better or has been told."""
    if isinstance(problem, Unavailable) and not problem.is_surprising:
        return
    topic = problem.cause if isinstance(problem, Unavailable) else "memory"
    if topic not in findings.warned:
        findings.warned.add(topic)
        warn(f"{consequence}: {problem}")


def _count_devices() -> int | Unavailable:
    try:
        import cupy
    except Exception as error:  # a broken installation fails in many ways
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return Unavailable("CuPy is not installed", INSTALL, is_surprising=False)
        remedy = f"keep one CuPy build only: {INSTALL}"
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
        remedy = f"update the driver, or {INSTALL}"
        return Unavailable(f"CUDA does not start ({_brief(error)})", remedy, _has_driver())
    findings.process = os.getpid()
    return count


def _kernel_problem(index: int) -> Unavailable | None:
    capability = int(sys.modules["cupy"].cuda.Device(index).compute_capability)
    if capability < 80:
        cause = f"its compute capability is {capability / 10}"
        return Unavailable(cause, "the CUDA engine needs 8.0 or more", is_surprising=False)
    if importlib.util.find_spec("triton") is None:
        return Unavailable("Triton is not installed", f"on Linux, {INSTALL}", is_surprising=False)
    cause = "the CUDA engine failed its self-check"
    return _attempt(_check_kernels, index, cause, "try another Triton release, 3.6 or later")


def _attempt(trial: Callable[[], None], index: int, cause: str, remedy: str) -> Unavailable | None:
    try:
        with explaining_memory(index), sys.modules["cupy"].cuda.Device(index):
            trial()
    except MemoryError:
        raise  # it may pass, so it is not remembered
    except Exception as error:
        return Unavailable(f"{cause} ({_brief(error)})", remedy)
    return None


def _run_a_kernel() -> None:
    """A GPU can be visible while compiling for it fails."""
    (sys.modules["cupy"].arange(2) + 1).get()


def _check_kernels() -> None:
    from .._engines.cuda import self_check

    self_check(MeanRule)


def _is_lack_of_memory(error: Exception) -> bool:
    return any(words in str(error).lower() for words in _MEMORY_WORDS)


def _has_driver() -> bool:
    windows = Path(os.environ.get("SYSTEMROOT", "/"), "System32", "nvcuda.dll")
    linux, wsl = Path("/dev/nvidiactl"), Path("/usr/lib/wsl/lib/libcuda.so.1")
    return any(path.exists() for path in (linux, wsl, windows))


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
