"""How threads share a kernel's tasks, and go from one job to the next, in compiled code.

A job is a table with a row for each thread, in which that thread's call of the kernel is recorded.
The calling thread leads: it posts a job on its board, makes its own call, takes the job down, and
waits for the helpers that came. It never waits for one that has not.
"""

from typing import NamedTuple

import numpy as np
from numba.core import cgutils

from ..._namespace import Array
from .jit import inline, kernel, routine
from .simd.arithmetic import minimum
from .simd.iterator import CallingType
from .simd.primitive import Emitter, Operand, Value, keep_rolled, primitive
from .simd.threads import (
    CALL_WORDS,
    add_atomically,
    give_way,
    pause,
    record_call,
    replay,
    table_at,
    watch,
)
from .tuning import LINGERING_SPINS, SELFISH_SPINS

# A row of a job. Only the first has the first two. A cache line away come the claims on a thread's
# run, its present batch, and the batches that it has had.
N_THREADS, IS_PAUSED = 0, 1
_CLAIMS, _NEXT, _END, _BATCHES, _CALL = 9, 10, 11, 12, 20
ROW_WORDS = _CALL + CALL_WORDS
# A board: the job's address or 0, the count of postings, the threads that the leader will need,
# and, a cache line away, the helpers that are inside the job.
_POSTED, _POSTINGS, WANTED, _INSIDE = 0, 1, 2, 16
BOARD_WORDS = 24


class Tasks(NamedTuple):
    """A kernel's last argument: the tasks 0 to `length` - 1, shared among threads.

    Each thread has a run of them, so that it finds its rows of the last pass in its own cache.
    When that is through, it helps with the others'.
    """

    job: Array
    length: int
    batch: int
    """So many are claimed at a time."""
    quota: int
    """The job pauses once a thread has done so many batches."""
    thread: int


@primitive(lambda tasks: CallingType(_next_task, tasks))
def claim(emit: Emitter, tasks: Operand) -> Value:
    """An iterator over the tasks that fall to this call of a kernel.

    The first call is recorded. It is made while the job is paused, and so gets no tasks.
    """
    job, thread = (emit.member(tasks, name) for name in ("job", "thread"))
    record_call(emit, emit.address(job, emit.index(thread), cgutils.intp_t(_CALL)))
    return tasks.value


@routine
def _next_task(tasks: Tasks) -> int:
    job, own, n_threads, turn = tasks.job, np.uint64(tasks.thread), len(tasks.job), 0
    while job[own, _NEXT] == job[own, _END]:
        if turn == n_threads or watch(job, 0, IS_PAUSED):
            return -1
        run = (tasks.thread + turn) % n_threads
        first, stop = run * tasks.length // n_threads, (run + 1) * tasks.length // n_threads
        turn += 1
        if first + watch(job, run, _CLAIMS) < stop:
            first = minimum(first + add_atomically(tasks.batch, job, run, _CLAIMS), stop)
            job[own, _NEXT], job[own, _END] = first, minimum(first + tasks.batch, stop)
            job[own, _BATCHES] += 1
            if job[own, _BATCHES] % tasks.quota == 0:
                add_atomically(1, job, 0, IS_PAUSED)
    task: int = job[own, _NEXT]
    job[own, _NEXT] = task + 1
    return task


@kernel
def lead(
    board: Array, jobs: Array, n_threads: int, done: int, stop: int, goes_on: Array
) -> tuple[int, int]:
    """Do the `jobs` in turn, round and round, until one pauses or `done` reaches `stop`.

    Returns those two. A job that clears `goes_on[0]` is the last.
    """
    board[WANTED] = n_threads
    while done < stop:
        address = jobs[done % len(jobs)]
        job = table_at(address, ROW_WORDS)
        job[0, IS_PAUSED] = 0
        if len(job) > 1:
            add_atomically(address, board, _POSTED)
            add_atomically(1, board, _POSTINGS)
        replay(job, 0, _CALL)
        if len(job) > 1:
            add_atomically(-address, board, _POSTED)
            spins = np.intp(0)
            while watch(board, _INSIDE):
                spins = _wait(spins)
        if job[0, IS_PAUSED]:
            break
        for run in range(len(job)):
            keep_rolled()
            job[run, _CLAIMS] = job[run, _BATCHES] = 0
        done += 1
        stop = stop if goes_on[0] else done
    board[WANTED] = 0
    return done, stop


@kernel
def serve(board: Array, thread: int) -> None:
    """Help with each posted job, until the leader has not wanted this thread for a while."""
    seen, spins, patience = 0, np.intp(0), LINGERING_SPINS
    while patience:
        postings = watch(board, _POSTINGS)
        if postings != seen:
            # Once inside, a job that is still posted stays alive.
            add_atomically(1, board, _INSIDE)
            address = watch(board, _POSTED)
            if address:
                job = table_at(address, ROW_WORDS)
                if thread < len(job):
                    replay(job, thread, _CALL)
            add_atomically(-1, board, _INSIDE)
            seen, spins = postings, np.intp(0)
        spins = _wait(spins)
        patience = LINGERING_SPINS if thread < watch(board, WANTED) else patience - 1


@inline
def _wait(spins: np.intp) -> np.intp:
    """Where threads outnumber cores, the one that is waited for may need this one's."""
    pause()
    if spins == SELFISH_SPINS:
        give_way()
    return spins % SELFISH_SPINS + 1
