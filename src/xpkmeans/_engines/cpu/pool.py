"""Runs a serial kernel on several threads, which claim its tasks one by one.

Numba's own `parallel=True` kills forked children or aborts on two calling threads, depending on
its threading layer. These threads sleep when idle and belong to no runtime that others configure.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .jit import routine
from .simd.memory import take_number
from .tuning import WORK_PER_PAUSE, WORK_PER_THREAD

_is_confined = ContextVar("is_confined", default=False)


class Tasks(NamedTuple):
    """A kernel's first argument: the tasks 0 to `length` - 1, shared among threads."""

    claimed: Array
    """(1,): how many have been claimed."""
    length: int
    pause: int
    """This call of the kernel returns once so many have been claimed."""


@routine
def claim(tasks: Tasks) -> Iterator[int]:
    """The tasks that fall to this call of a kernel."""
    while tasks.claimed[0] < tasks.pause:
        task = take_number(tasks.claimed)
        if task < tasks.length:
            yield task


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


def share(n_tasks: int, work: int, jobs: Sequence[Callable[[Tasks], None]]) -> None:
    """Run each job on a thread of its own, the first on this one, until no task is left."""
    tasks = Tasks(np.zeros(1, np.int64), n_tasks, n_tasks)
    own, *others = jobs[:n_tasks]
    if not others and work <= WORK_PER_PAUSE:
        own(tasks)
        return
    own(tasks._replace(pause=0))  # compile here, where Ctrl-C is heard
    stride = max(1, n_tasks * len(jobs) * WORK_PER_PAUSE // work)
    helping = _helpers.start([partial(job, tasks) for job in others])
    try:
        while (claimed := int(tasks.claimed[0])) < n_tasks:
            own(tasks._replace(pause=min(claimed + stride, n_tasks)))
    finally:
        tasks.claimed[0] = n_tasks
        for future in helping:
            if not future.cancel():
                future.result()


class _Helpers:
    """Daemon threads. Unlike an executor's, they still serve once the main thread has ended."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._inbox: SimpleQueue[tuple[Callable[[], None], Future[None]]] = SimpleQueue()
        self._hiring = threading.Lock()
        self._count = 0

    def start(self, jobs: list[Callable[[], None]]) -> list[Future[None]]:
        with self._hiring:
            while self._count < len(jobs):
                threading.Thread(target=self._serve, name="xpkmeans", daemon=True).start()
                self._count += 1
        futures: list[Future[None]] = [Future() for _ in jobs]
        for order in zip(jobs, futures, strict=True):
            self._inbox.put(order)
        return futures

    def _serve(self) -> None:
        while True:
            _carry_out(*self._inbox.get())


def _carry_out(job: Callable[[], None], future: Future[None]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            job()
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.reset)  # a child inherits no threads
