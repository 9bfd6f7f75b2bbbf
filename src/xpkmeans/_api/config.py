"""`show_config`."""

import os
import platform
import sys
from collections.abc import Iterator

from .._input import gpu
from .._runtime.availability import kernel_problem

_REQUIRED = ("numpy", "array-api-compat", "numba", "llvmlite")
_OPTIONAL = ("triton", "torch", "jax")


def show_config() -> None:
    """Print versions, threads, the vector width, the devices, and why any engine is unavailable.

    It tries each GPU as a first fit would, so it starts CUDA and may take some seconds.

    Examples
    --------
    >>> show_config()  # doctest: +ELLIPSIS
    versions
      xpkmeans: ...
    """
    for title, entries in (("versions", _versions()), ("cpu", _cpu()), ("gpu", _gpus())):
        print(title)
        for name, value in entries:
            print(f"  {name}: {value}")


def _versions() -> Iterator[tuple[str, str]]:
    from importlib import metadata

    from .. import __version__

    def version(name: str) -> str:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            return "not installed"

    yield "xpkmeans", __version__
    yield "python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    # CuPy's name depends on its build, and having two builds is a common cause of trouble.
    builds = [name for name in ("cupy-cuda12x", "cupy-cuda13x") if version(name) != "not installed"]
    for name in (*_REQUIRED, *(builds or ["cupy"]), *_OPTIONAL):
        yield name, version(name)


def _cpu() -> Iterator[tuple[str, str]]:
    if problem := kernel_problem():
        yield "engine", f"unavailable, so the portable engine is used: {problem.cause}"
        return
    from .._engines.cpu import describe

    yield from describe().items()


def _gpus() -> Iterator[tuple[str, str]]:
    yield "XPKMEANS_DEVICE", os.environ.get("XPKMEANS_DEVICE") or "not set"
    count = gpu.count_devices()
    if isinstance(count, gpu.Unavailable):
        yield "unavailable", str(count)
        return
    for index in range(count):
        card = sys.modules["cupy"].cuda.runtime.getDeviceProperties(index)
        yield (
            f"cuda:{index}",
            f"{card['name'].decode()}, compute capability {card['major']}.{card['minor']}, "
            f"{card['totalGlobalMem'] / 2**30:.0f} GiB; {_engine_on(index)}",
        )


def _engine_on(index: int) -> str:
    try:
        if isinstance(found := gpu.probe(index), gpu.Unavailable):
            return f"unavailable: {found}"
        problem = gpu.kernel_problem(index)
    except gpu.GpuMemoryError as error:
        return f"unavailable: {error}"
    return "cuda engine" if problem is None else f"portable engine only: {problem}"
