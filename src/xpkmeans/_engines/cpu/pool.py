"""Runs serial kernels on several threads, which claim their `tasks` one by one.

Numba's own `parallel=True` kills forked children or aborts on two calling threads, depending on
its threading layer. These threads belong to no runtime that others configure.

Waking a thread, or waiting for the GIL, takes as long as a small pass. So a helper stays in
compiled code from job to job, and sleeps only once its leader has had none for a while.
"""

import math
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import TypeAlias

import numpy as np

from ..._namespace import Array
from ..._runtime.cores import thread_limit
from .jit import entry_point
from .simd.memory import address_of
from .tasks import BOARD_WORDS, IS_PAUSED, N_THREADS, ROW_WORDS, WANTED, Tasks, lead, serve
from .tuning import TYPICAL_PASSES, WORK_PER_PAUSE, WORK_PER_THREAD

Call: TypeAlias = Callable[[Tasks], None]
"""A kernel with all its arguments but the tasks."""

_NO_TASKS = Tasks(np.zeros((1, 1), np.int64), 0, 0, 0, 0)
_ALWAYS = np.ones(1, bool)


def threads_for(work: int, is_repeated: bool = False) -> int:
    """How many threads `work` repays. See `tuning` for its unit.

    Each is set up in turn, and the t-th saves 1 / (t (t - 1)) of the work.
    """
    shares = work * (TYPICAL_PASSES if is_repeated else 1) // WORK_PER_THREAD
    repaid = (1 + math.isqrt(1 + 4 * shares)) // 2
    return min(thread_limit(), repaid) if repaid > 1 else 1


def bind(compiled: Callable[..., None], variant: Hashable, *arguments: object) -> Call:
    """By way of the kernel's `entry_point`."""
    return partial(entry_point(compiled, variant, *arguments, _NO_TASKS), *arguments)


class Job:
    """Tasks that `run` can have done any number of times, with one of the calls for each thread."""

    def __init__(self, n_tasks: int, work: int, calls: Sequence[Call], batch: int = 1) -> None:
        n_batches = -(-n_tasks // batch)
        self.n_threads = max(min(len(calls), n_batches), 1)
        self._calls = calls  # they keep their arrays alive
        self._table = table = np.zeros((self.n_threads, ROW_WORDS), np.int64)
        self.address = address_of(table)
        table[0, N_THREADS], table[0, IS_PAUSED] = self.n_threads, True
        quota = 1 + n_batches * WORK_PER_PAUSE // max(work, n_batches, 1)
        for thread in range(self.n_threads):
            calls[thread](Tasks(table, n_tasks, batch, quota, thread))  # only to be recorded


def run(*jobs: Job, rounds: int = 1, goes_on: Array = _ALWAYS) -> int:
    """Do the jobs in turn, `rounds` times or until one clears `goes_on[0]`. Returns how many."""
    addresses = np.array([job.address for job in jobs])
    n_threads, done, stop = max([job.n_threads for job in jobs]), 0, rounds * len(jobs)
    while done < stop:  # Ctrl-C is heard here, while no helper is at work
        arguments = _helpers.board_for(n_threads), addresses, n_threads, done, stop, goes_on
        done, stop = entry_point(lead, None, *arguments)(*arguments)
    return done


def share(n_tasks: int, work: int, calls: Sequence[Call]) -> None:
    """A job that is run once."""
    run(Job(n_tasks, work, calls))


class _Leader(threading.local):
    def __init__(self) -> None:
        self.board = np.zeros(BOARD_WORDS, np.int64)
        self.summoned: set[int] = set()


class _Helpers:
    """Daemon threads. Unlike an executor's, they still serve once the main thread has ended."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._inbox: SimpleQueue[tuple[Array, int, set[int]]] = SimpleQueue()
        self._leader, self._hiring, self._count = _Leader(), threading.Lock(), 0

    def board_for(self, n_threads: int) -> Array:
        """The calling thread's board, to which helpers are on their way."""
        board, summoned = self._leader.board, self._leader.summoned
        for thread in range(1, n_threads):
            if thread not in summoned:
                self._hire(board, thread)
                summoned.add(thread)
                self._inbox.put((board, thread, summoned))
        return board

    def _hire(self, board: Array, count: int) -> None:
        with self._hiring:
            while self._count < count:
                # Compiled by a helper, it might be holding Numba's lock at a fork.
                compiled = entry_point(serve, None, board, count)
                threading.Thread(None, self._attend, "xpkmeans", [compiled], daemon=True).start()
                self._count += 1

    def _attend(self, serve: Callable[[Array, int], None]) -> None:
        while True:
            board, thread, summoned = self._inbox.get()
            serve(board, thread)
            while thread < board[WANTED]:  # a job began while this thread waited for the GIL
                serve(board, thread)
            summoned.discard(thread)


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.reset)  # a child inherits no threads
