"""Runs a serial kernel on several threads, which claim its tasks one by one.

Numba's own `parallel=True` kills forked children or aborts on two calling threads, depending on
its threading layer. These threads belong to no runtime that others configure.

Waking a thread, or waiting for the GIL, takes as long as a small pass. So between passes a helper
lingers briefly in compiled code before it sleeps, and the threads take the GIL in turn: the caller
rings once it has let go of it, and takes it back once the helpers that came linger again.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._namespace import Array
from .jit import entry_point, kernel, routine
from .simd.memory import CACHE_LINE, take_number, watch
from .tuning import SPINS, WORK_PER_PAUSE, WORK_PER_THREAD

_is_confined = ContextVar("is_confined", default=False)
_bell = np.zeros(1, np.int64)


class Tasks(NamedTuple):
    """A kernel's last argument: the tasks 0 to `length` - 1, shared among threads.

    Each thread has a run of them, so that it finds its rows of the last pass in its own cache.
    When that is through, it helps with the others'.
    """

    counters: Array
    """A cache line for each thread: the claims on its run, whether it is done, and whether busy."""
    length: int
    thread: int = 0
    quota: int = sys.maxsize
    """This call of the kernel returns after so many tasks."""
    bell: Array = _bell


_CLAIMS, _IS_DONE, _IS_BUSY = range(3)
Job: TypeAlias = Callable[[Tasks], None]
_NO_TASKS = Tasks(np.zeros((1, 1), np.int64), 0)


def bind(compiled: Callable[..., None], variant: Hashable, *arguments: object) -> Job:
    """A kernel's `entry_point`, with all its arguments but the tasks."""
    return partial(entry_point(compiled, variant, *arguments, _NO_TASKS), *arguments)


@routine
def claim(tasks: Tasks) -> Iterator[int]:
    """The tasks that fall to this call of a kernel."""
    counters, quota, n_threads = tasks.counters, tasks.quota, len(tasks.counters)
    is_leading = tasks.thread == 0 and n_threads > 1 and quota > 0
    counters[tasks.thread, _IS_BUSY] = True
    if is_leading:
        take_number(tasks.bell, 0)
    for turn in range(n_threads):
        run = (tasks.thread + turn) % n_threads
        while quota:
            task = run * tasks.length // n_threads + take_number(counters, run, _CLAIMS)
            if task >= (run + 1) * tasks.length // n_threads:
                break
            quota -= 1
            yield task
    counters[tasks.thread, _IS_DONE] = quota > 0
    spins = SPINS if is_leading and quota else 0
    for helper in range(1, n_threads):
        while spins and watch(counters, helper, _IS_BUSY):
            spins -= 1


@kernel
def _linger(tasks: Tasks, spins: int) -> None:
    rings = watch(tasks.bell, 0)
    tasks.counters[tasks.thread, _IS_BUSY] = False
    while spins and watch(tasks.bell, 0) == rings:
        spins -= 1


def thread_limit() -> int:
    """The cores that this process may use, or OMP_NUM_THREADS if that is fewer."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(requested) or cores) if requested.isdecimal() else cores


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Keep the calling thread's work on that thread, for callers who share the cores out."""
    token = _is_confined.set(True)
    try:
        yield
    finally:
        _is_confined.reset(token)


def threads_for(work: int) -> int:
    """How many threads `work` repays. See `tuning` for its unit."""
    repaid = work // WORK_PER_THREAD
    return min(thread_limit(), repaid) if repaid > 1 and not _is_confined.get() else 1


def share(n_tasks: int, work: int, jobs: Sequence[Job]) -> None:
    """Run each job on a thread of its own, the first on this one, until no task is left."""
    n_threads, own = max(min(len(jobs), n_tasks), 1), jobs[0]
    counters = np.zeros((n_threads, CACHE_LINE // 8), np.int64)
    if n_threads == 1 and work <= WORK_PER_PAUSE:
        own(Tasks(counters, n_tasks))
        return
    own(Tasks(counters, n_tasks, 0, 0))  # compile here, where Ctrl-C is heard
    tasks = Tasks(counters, n_tasks, 0, 1 + n_tasks * WORK_PER_PAUSE // work)
    orders = [_Order(jobs[i], Tasks(counters, n_tasks, i)) for i in range(1, n_threads)]
    try:
        _helpers.start(orders)
        while not counters.item(0, _IS_DONE):
            own(tasks)
    except BaseException:
        counters[:, _CLAIMS] = n_tasks
        raise
    finally:
        errors = [order.close() for order in orders]
    for error in filter(None, errors):
        raise error


@dataclass(slots=True)
class _Order:
    """A helper's job. Whoever takes the lock first decides whether it runs."""

    job: Job | None
    tasks: Tasks
    error: Exception | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def carry_out(self) -> None:
        with self.lock:
            try:
                if self.job:
                    self.job(self.tasks)
            except Exception as error:
                self.error = error

    def close(self) -> Exception | None:
        """Await the job if it has begun, and let go of its arrays."""
        with self.lock:
            self.job = None
        return self.error


class _Helpers:
    """Daemon threads. Unlike an executor's, they still serve once the main thread has ended."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._inbox: SimpleQueue[_Order] = SimpleQueue()
        self._hiring = threading.Lock()
        self._count = 0

    def start(self, orders: list[_Order]) -> None:
        with self._hiring:
            while self._count < len(orders):
                # Compiled by a helper, it might be holding Numba's lock at a fork.
                linger = entry_point(_linger, None, _NO_TASKS, 0)
                threading.Thread(None, self._serve, "xpkmeans", [linger], daemon=True).start()
                self._count += 1
        for order in orders:
            self._inbox.put(order)

    def _serve(self, linger: Callable[[Tasks, int], None]) -> None:
        while True:
            order = self._inbox.get()
            order.carry_out()
            linger(order.tasks, SPINS if self._inbox.empty() else 0)


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.reset)  # a child inherits no threads
