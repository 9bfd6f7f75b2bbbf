"""How kernels are compiled and cached."""

import contextlib
import gc
import hashlib
from collections.abc import Callable, Hashable, Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])
Index: TypeAlias = int | np.integer
"""An unsigned index spares Numba the check for a negative one."""

# Kernels allocate nothing. Without Numba's runtime they count no references either, which threads
# that share an array would fight over.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_ROUTINE_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True}


def _source(folder: Traversable) -> bytes:
    return b"".join(
        _source(entry) if entry.is_dir() else entry.read_bytes()
        for entry in sorted(folder.iterdir(), key=lambda entry: entry.name)
        if entry.name.endswith(".py") or entry.is_dir()
    )


_FORMULAS = resources.files("xpkmeans").joinpath("_formulas.py").read_bytes()
_DIGEST = hashlib.sha256(_source(resources.files(__package__)) + _FORMULAS).hexdigest()[:16]


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached where possible."""
    # Numba names the cache after the function and watches only that file, not those of callees.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        compiled = numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # no folder is writable
        compiled = numba.njit(function, nogil=True, **_OPTIONS)
    return cast(Function, compiled)


_entry_points: dict[Hashable, Callable[..., Any]] = {}


def entry_point(compiled: Any, variant: Hashable, *arguments: object) -> Callable[..., Any]:
    """The kernel for arguments of these types, which `variant` must determine.

    Numba would work the types out on every call, which takes ten times as long as the call.
    """
    if (key := (compiled, variant)) not in _entry_points:
        with _collector_paused():
            _entry_points[key] = compiled.compile(tuple(map(numba.typeof, arguments)))
    return _entry_points[key]


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes so many objects that collecting them would add a tenth to its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def routine(function: Function) -> Function:
    """Compile a function that kernels call."""
    return cast(Function, numba.njit(function, **_ROUTINE_OPTIONS))


def inline(function: Function) -> Function:
    """Compile a function that kernels call in their inner loops."""
    return cast(Function, numba.njit(function, forceinline=True, **_ROUTINE_OPTIONS))


def callable_in_kernels(*functions: Callable[..., Any]) -> None:
    """Let kernels call these plain functions, and let those call each other."""
    for function in functions:
        register_jitable(forceinline=True, **_ROUTINE_OPTIONS)(function)


def spliced(function: Function) -> Function:
    """Make a function part of its caller before either is compiled.

    A long function with one caller is so compiled once less.
    """
    return cast(Function, numba.njit(function, inline="always", **_ROUTINE_OPTIONS))


def cache_folder(compiled: Any) -> str | None:
    """Where a kernel is kept between processes."""
    return cast(str | None, compiled.stats.cache_path)
