"""How many threads a call may use: the cores, the process's settings, and `n_threads`."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import threadpoolctl

n_threads_option: ContextVar[int | None] = ContextVar("n_threads", default=None)
"""The `n_threads` of the call that this thread is in."""


def thread_limit() -> int:
    """The usable cores, or fewer if `n_threads`, threadpoolctl or OMP_NUM_THREADS says so.

    The first of those three that is set decides.
    """
    cores = usable_cores()
    return min(cores, n_threads_option.get() or _Controller.limit or _omp_num_threads() or cores)


def usable_cores() -> int:
    """The cores that the process's affinity and its container's CPU quota allow."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return _count_cores(affinity)


@contextlib.contextmanager
def limited_to(n_threads: int | None) -> Iterator[None]:
    """Hold the calling thread's kernels, and NumPy's matrix products, to that many threads."""
    if n_threads is None:
        yield
        return
    token = n_threads_option.set(n_threads)
    try:
        with _blas.limited_to(n_threads):
            yield
    finally:
        n_threads_option.reset(token)


def serial_blas() -> contextlib.AbstractContextManager[None]:
    """For small matrix products between kernels. The BLAS's threads would spin on their cores."""
    return _blas.limited_to(1)


@functools.cache  # joblib reads several files each time
def _count_cores(affinity: int | None) -> int:
    """`affinity` is only the key: the cores are counted again when it changes."""
    import joblib

    return int(joblib.cpu_count())


def _omp_num_threads() -> int:
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else 0


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets `threadpoolctl.threadpool_limits` limit our threads.

    threadpoolctl finds a pool by a loaded shared library. We have none, so NumPy's core stands in.
    """

    user_api = internal_api = "xpkmeans"
    filename_prefixes = ("_multiarray_umath",)
    limit: int | None = None

    def get_num_threads(self) -> int:
        return _Controller.limit or self._default()

    def set_num_threads(self, num_threads: int) -> None:
        # threadpoolctl ends a limit by setting the count that it found.
        _Controller.limit = None if num_threads == self._default() else num_threads

    def get_version(self) -> None:
        return None

    def _default(self) -> int:
        return min(usable_cores(), _omp_num_threads() or usable_cores())


class _Blas:
    """The BLAS has one limit for the process, so overlapping calls share it: the lowest holds."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._limits: list[int] = []
        self._found: list[int] = []

    @functools.cached_property
    def _libraries(self) -> Any:
        return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers

    @contextlib.contextmanager
    def limited_to(self, n_threads: int) -> Iterator[None]:
        limits = self._limits
        with self._lock:
            if not limits:
                self._found = [library.num_threads or 1 for library in self._libraries]
            limits.append(n_threads)
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                limits.remove(n_threads)
                self._apply()

    def _apply(self) -> None:
        for library, found in zip(self._libraries, self._found, strict=False):
            library.set_num_threads(min([found, *self._limits]))


_blas = _Blas()
threadpoolctl.register(_Controller)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas.reset)  # another thread may have held the lock
