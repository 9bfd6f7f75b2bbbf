"""Loads or compiles a variant once the work done and foreseen would pay for that."""

import atexit
import os
import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import Context
from typing import TYPE_CHECKING

from .._ops.warnings import warn
from .._runtime.cores import limited_to, n_threads_option, thread_limit
from .variants import warm_up

if TYPE_CHECKING:
    from subprocess import Popen

# The seconds of work on the portable engine from which each step is worth its time.
_FIRST_LOAD_SECONDS = 0.3
_LOAD_SECONDS = 0.05
_BACKGROUND_SECONDS = 1.5
# Where no other process can compile, the call has to wait for it.
_FOREGROUND_SECONDS = 10.0


class Loader:
    """This process's loaded variants, its compilers, and the work that decides when to add one."""

    def __init__(self) -> None:
        self.loaded: set[str] = set()
        self.spent: defaultdict[str, float] = defaultdict(float)
        """The seconds that the portable engine has worked in place of each variant."""
        self.foreseen = 0.0
        """The seconds that it would take for the latest call."""
        self.problem: str | None = None
        """Why no more kernels will be loaded."""
        self._warnings: list[str] = []
        self._not_cached: set[str] = set()
        # None stands for a compiler that has ended, or could not start.
        self._compilers: dict[str, Popen[bytes] | None] = {}
        # Held while kernels load or a compiler starts, and across a fork.
        self._lock = threading.Lock()

    def is_ready(self, variant: str) -> bool:
        """Whether its kernels are loaded. When it is time, this loads them or starts a compiler."""
        if variant not in self.loaded and not self.problem and not self._lock.locked():
            seconds = self.spent[variant] + self.foreseen
            if variant in self._compilers:
                self._await_compiler(variant, seconds)
            elif seconds >= (_LOAD_SECONDS if self.loaded else _FIRST_LOAD_SECONDS):
                self._load_or_compile(variant, seconds)
        return variant in self.loaded

    def sparing_a_core(self) -> AbstractContextManager[None]:
        """For a pass beside a compiler. A BLAS whose threads lack cores is many times slower."""
        count = sum(process.poll() is None for process in self._processes())
        return limited_to(max(thread_limit() - count, 1) if count else None)

    def load_now(self, variants: Sequence[str]) -> None:
        """Compile what is missing, in a process for each core, and wait for it."""
        from .._runtime import cache

        for variant in filter(cache.seems_complete, variants):
            self._load(variant)
        missing = [] if self.problem else [each for each in variants if each not in self.loaded]
        count = min(thread_limit(), len(missing))
        for share in (missing[first::count] for first in range(count)):
            self._start_compiler(share)
        for variant in missing:
            if process := self._compilers.get(variant):
                process.wait()
            self._load(variant, may_compile=True)
        self.stop_compilers()

    def stop_compilers(self) -> None:
        for process in self._processes():
            with process:  # closes its pipe, and waits
                process.kill()
        self._compilers.clear()

    def _processes(self) -> "set[Popen[bytes]]":
        return set(filter(None, list(self._compilers.values())))

    def _load_or_compile(self, variant: str, seconds: float) -> None:
        from .._runtime import cache

        if variant not in self._not_cached and cache.seems_complete(variant):
            self._load(variant)
        # A program that has needed a compiler before is likely to go on for long.
        is_due = seconds >= _BACKGROUND_SECONDS or self._compilers
        if is_due and variant not in self.loaded and not self.problem:
            self._start_compiler([variant])

    def _start_compiler(self, variants: Sequence[str]) -> None:
        from . import compiler

        with self._lock:
            if new := [variant for variant in variants if variant not in self._compilers]:
                self._compilers |= dict.fromkeys(new, compiler.start(new))

    def _await_compiler(self, variant: str, seconds: float) -> None:
        process = self._compilers.get(variant)
        if process is not None and process.poll() is not None:
            with process:
                self._compilers[variant] = None
            self._load(variant)
        elif process is None and seconds >= _FOREGROUND_SECONDS:
            self._load(variant, may_compile=True)

    def _load(self, variant: str, may_compile: bool = False) -> None:
        """Load the variant and wait. Never on the main thread, where Ctrl-C could break Numba."""
        if threading.current_thread() is threading.main_thread():
            other = ThreadPoolExecutor(1, "xpkmeans-loader")
            loading = other.submit(Context().run, self._load_here, variant, may_compile)
            other.shutdown(wait=False)
            loading.result()
        else:
            Context().run(self._load_here, variant, may_compile)
        while self._warnings:
            warn(self._warnings.pop())

    def _load_here(self, variant: str, may_compile: bool) -> None:
        with self._lock:
            if variant in self.loaded or self.problem:
                return
            try:
                self._warm_up(variant, may_compile)
            except MemoryError:
                raise  # it may pass, so it is not remembered
            except Exception as error:  # the kernels rely on Numba's internals
                detail = " ".join(str(error).split())[:300]
                self.problem = f"the kernels do not work ({type(error).__name__}: {detail})"
                self._warnings.append(
                    f"using the slower portable engine: {self.problem}; "
                    "reinstall xpkmeans to get a Numba that it supports"
                )

    def _warm_up(self, variant: str, may_compile: bool) -> None:
        from .._runtime import cache, jit

        if jit.is_turned_off():
            self.problem = "NUMBA_DISABLE_JIT is set"
            return
        jit.may_compile.set(may_compile)
        n_threads_option.set(1)
        try:
            warm_up(variant)
        except jit.NotCachedError:
            self._not_cached.add(variant)
        else:
            self.loaded.add(variant)
            if may_compile:
                cache.mark_complete(variant)

    def _after_fork_in_child(self) -> None:
        """The compilers are the parent's. An open pipe here would keep them alive after it."""
        for process in self._processes():
            with process:  # closes the pipe
                process.returncode = 0
        self._compilers.clear()
        self._lock.release()


loader = Loader()
atexit.register(loader.stop_compilers)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=loader._lock.acquire,
        after_in_parent=loader._lock.release,
        after_in_child=loader._after_fork_in_child,
    )
