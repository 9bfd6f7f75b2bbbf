"""How kernels are compiled, and cached on disk."""

import contextlib
import gc
import hashlib
import pickle
import sys
import tempfile
import uuid
from collections.abc import Callable, Hashable, Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numba.extending import register_jitable
from numba.misc.appdirs import user_cache_dir

Function = TypeVar("Function", bound=Callable[..., Any])
Index: TypeAlias = int | np.integer
"""An unsigned index spares Numba the check for a negative one."""

# Kernels allocate nothing. Without Numba's runtime they count no references either, which threads
# that share an array would contend for.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_ROUTINE_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True}

COMPILED_SOURCES = (
    "_runtime",
    "_engines/cpu",
    "_engines/sparse/kernels.py",
    "_ops/formulas.py",
    "_ops/exact_sums.py",
)
"""Every file or folder of the package with code or constants that end up in a kernel."""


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


def cache_folder() -> Path | None:
    """The folder that newly compiled kernels are saved to, if any is writable."""
    for folder in _cache_folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


def _cache_folders() -> list[Path]:
    """In order of preference. A read-only one is still read, as in a prebuilt container."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "xpkmeans")]
    folders = Path(__file__).with_name("__pycache__"), Path(user_cache_dir("numba"), "xpkmeans")
    return [folder for folder in folders if folder.is_absolute()]  # with no home, "~" stays as is


def _read_source(entry: Traversable) -> bytes:
    if not entry.is_dir():
        return entry.read_bytes()
    children = sorted(entry.iterdir(), key=lambda child: child.name)
    return b"".join(_read_source(c) for c in children if c.is_dir() or c.name.endswith(".py"))


_SOURCE_DIGEST = hashlib.sha256(
    b"".join(_read_source(resources.files("xpkmeans") / name) for name in COMPILED_SOURCES)
).hexdigest()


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
    written for another key, is a miss. No failure to read or write reaches the caller.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        name, key = self._identify(signature, context.codegen())
        for folder in _cache_folders():
            with contextlib.suppress(OSError):
                content = (folder / name).read_bytes()
                checksum, code = content[: len(key)], content[len(key) :]
                if checksum == hashlib.sha256(key + code).digest():
                    return compiler.CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses that hold in this process only
            return
        name, key = self._identify(signature, result.codegen)
        code = serialize.dumps(result._reduce())
        if folder := cache_folder():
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
            (_SOURCE_DIGEST, function.__module__, function.__qualname__),
            [_spell(kind) for kind in signature],
            codegen.magic_tuple(),  # the processor and its features
            (sys.version, numba.__version__, llvmlite.__version__, np.__version__),
        )
        key = hashlib.sha256(repr(facts).encode()).digest()
        return f"{function.__name__}-{key.hex()[:32]}.kernel", key
