"""How kernels are compiled, and cached on disk."""

import contextlib
import gc
import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numba.extending import register_jitable

from . import cache

Function = TypeVar("Function", bound=Callable[..., Any])
Index: TypeAlias = int | np.integer
"""An unsigned index spares Numba the check for a negative one."""

# Kernels allocate nothing. Without Numba's runtime they count no references either, which threads
# that share an array would contend for.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_ROUTINE_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True}

may_compile: ContextVar[bool] = ContextVar("may_compile", default=True)
"""Otherwise a kernel that is not cached raises `NotCachedError`."""


class NotCachedError(Exception):
    pass


def is_turned_off() -> bool:
    """Whether the user has set NUMBA_DISABLE_JIT."""
    return bool(numba.config.DISABLE_JIT)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached where possible."""
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    compiled._cache = _KernelCache(function)
    return cast(Function, compiled)


_entry_points: dict[Hashable, Callable[..., Any]] = {}


def entry_point(compiled: Any, variant: Hashable, *arguments: object) -> Callable[..., Any]:
    """The compiled kernel for arguments of these types, to be called with no type check.

    `variant` must determine all the types. Numba would work them out on every call, which takes ten
    times as long as the call.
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
    """Paste a function into its caller before compiling, which compiles a long one once less."""
    return cast(Function, numba.njit(function, inline="always", **_ROUTINE_OPTIONS))


def _spell(kind: Any) -> object:
    """A Numba type's name, with the fields of named tuples, which that name leaves out."""
    if isinstance(kind, numba.types.BaseNamedTuple):
        return str(kind), kind.fields, [_spell(member) for member in kind]
    return str(kind)


class _KernelCache(caching.NullCache):  # type: ignore[misc]
    """Keeps each compiled variant of a kernel in a file of its own.

    Numba's cache has an index of numbered files, which racing processes can leave pointing at
    another signature's code, and it misses edits to callees in other files. Here a file is named
    after its key and starts with a checksum of the key and the code. A file that is damaged, or was
    written for another key, is a miss. A failure to read or write is no error.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        name, key = self._identify(signature, context.codegen())
        for folder in cache.folders():
            with contextlib.suppress(OSError):
                content = (folder / name).read_bytes()
                checksum, code = content[: len(key)], content[len(key) :]
                if checksum == hashlib.sha256(key + code).digest():
                    return compiler.CompileResult._rebuild(context, *pickle.loads(code))
        if not may_compile.get():
            raise NotCachedError(name)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses that hold in this process only
            return
        name, key = self._identify(signature, result.codegen)
        code = serialize.dumps(result._reduce())
        if folder := cache.writable_folder():
            draft = folder / f"{uuid.uuid4().hex}.tmp"
            with contextlib.suppress(OSError):
                try:
                    draft.write_bytes(hashlib.sha256(key + code).digest() + code)
                    draft.replace(folder / name)
                finally:
                    draft.unlink(missing_ok=True)

    def _identify(self, signature: Any, codegen: Any) -> tuple[str, bytes]:
        """The file name and the key: a hash of all that determines the machine code."""
        function = self._function
        facts = (
            (cache.SOURCE_DIGEST, function.__module__, function.__qualname__),
            [_spell(kind) for kind in signature],
            codegen.magic_tuple(),  # the processor and its features
            (sys.version, numba.__version__, llvmlite.__version__, np.__version__),
        )
        key = hashlib.sha256(repr(facts).encode()).digest()
        return f"{function.__name__}-{key.hex()[:32]}.kernel", key
