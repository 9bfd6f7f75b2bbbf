"""`precompile` and `show_config`."""

import importlib.util
import os
import platform
import sys
from collections.abc import Iterator

from .._input import gpu
from .._kernels.loader import loader
from .._kernels.variants import DENSE, RANKING, SPARSE
from .._runtime.cores import thread_limit

_REQUIRED = ("numpy", "array-api-compat", "numba", "llvmlite")
_OPTIONAL = ("triton", "torch", "jax")


def precompile() -> None:
    """Load the CPU's kernels for every dtype now, after compiling those that are not cached.

    No call needs this: it runs on the portable engine until its kernels are ready. Use it to build
    an image, or before a timing. With an empty cache it takes about a minute on two cores.

    Examples
    --------
    >>> precompile()
    >>> kmeans([[0], [2], [10], [12]], 2).engine
    'cpu'
    """
    loader.load_now(DENSE + RANKING + (SPARSE if importlib.util.find_spec("scipy") else ()))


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
    from .._runtime import cache

    yield "threads", str(thread_limit())
    yield "cache folder", str(cache.writable_folder() or "none is writable")
    yield (
        "cached kernels",
        ", ".join(filter(cache.seems_complete, DENSE + RANKING + SPARSE)) or "none",
    )
    try:
        from .._runtime.jit import is_turned_off
        from .._runtime.simd.primitive import VECTOR_BITS
    except Exception as error:  # a broken installation fails in many ways
        problem = f"Numba does not work ({error})"
    else:
        problem = "NUMBA_DISABLE_JIT is set" if is_turned_off() else loader.problem or ""
        yield "vector width", f"{VECTOR_BITS} bits"
    if problem:
        yield "engine", f"unavailable, so the portable engine is used: {problem}"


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
