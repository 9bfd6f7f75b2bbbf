"""How threads share a kernel's tasks, and go from one job to the next, in compiled code.

A job is a table with a row for each thread, in which that thread's call of the kernel is recorded.
The calling thread leads: it posts a job on its board, makes its own call, takes the job down, and
waits for the helpers that came. It never waits for one that has not.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .jit import Index, inline, kernel, routine, spliced
from .simd.arithmetic import minimum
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

# A row of a job. Only the first has the first two. Claims on a run have a cache line to themselves.
N_THREADS, IS_PAUSED, _CLAIMS, _CALL = 0, 1, 9, 17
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


@spliced
def claim(tasks: Tasks) -> Iterator[int]:
    """The tasks that fall to this call of a kernel. The first call is only recorded."""
    if not tasks.job[tasks.thread, _CALL]:
        record_call(tasks.job, tasks.thread, _CALL)
    return _claimed(tasks)


@routine
def _claimed(tasks: Tasks) -> Iterator[int]:
    job, quota, n_threads = tasks.job, tasks.quota, len(tasks.job)
    for turn in range(n_threads):
        run = (tasks.thread + turn) % n_threads
        first, stop = run * tasks.length // n_threads, (run + 1) * tasks.length // n_threads
        while not watch(job, 0, IS_PAUSED):
            task = first + add_atomically(tasks.batch, job, run, _CLAIMS)
            end = minimum(task + tasks.batch, stop)
            if task >= end:
                break
            while task < end:
                yield task
                task += 1
            quota -= 1
            if not quota:
                add_atomically(1, job, 0, IS_PAUSED)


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
            job[run, _CLAIMS] = 0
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
def _wait(spins: Index) -> Index:
    """Where threads outnumber cores, the one that is waited for may need this one's."""
    pause()
    if spins == SELFISH_SPINS:
        give_way()
    return spins % SELFISH_SPINS + 1
