"""A thread pool that runs serial kernels, and goes from one to the next without Python.

A kernel loops over `claim(tasks)`. A `Job` records one call of it for each thread, arguments and
all. `run` posts each job in the calling thread's control block, makes that thread's own call, and
waits for the workers that joined in; it never waits for one that has not.

Waking a thread, or waiting for the GIL, takes as long as a small pass, so workers spin in compiled
code between jobs before they sleep. Numba's own `parallel=True` kills forked children or aborts on
two calling threads, depending on its threading layer.
"""

import math
import os
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from .._ops.namespace import Array
from .cores import thread_limit
from .jit import entry_point, inline, kernel, routine
from .simd.arithmetic import minimum
from .simd.memory import address_of
from .simd.primitive import (
    INT32,
    IS_X86,
    CallIterator,
    Emitter,
    Operand,
    Value,
    keep_rolled,
    nothing,
    primitive,
)

CALL_WORDS = 480
"""The most int64 that a recorded call takes."""

_REPLAY = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"

# Work is counted in vectorised multiply-adds, of which a core does some 2^35 a second.
WORK_PER_THREAD = 3 << 19
"""The cost of preparing a thread's scratch and call, and of waking it."""
TYPICAL_PASSES = 16
"""The iterations of a typical fit, over which a set-up cost is spread."""
WORK_PER_PAUSE = 1 << 33
"""The threads return to Python this often, so that Ctrl-C is handled."""
_SPINS_BEFORE_SLEEP = 1 << 13  # on x86 some 0.2 ms, which covers Python's share of a pass
_SPINS_BEFORE_YIELD = 1 << 10

# The int64 in a thread's row of a job's table. Only row 0 uses the first two. A cache line away are
# the tasks claimed from the thread's range, its current batch, its count of batches, and its call.
_N_THREADS, _IS_PAUSED = 0, 1
_CLAIMS, _NEXT, _END, _BATCHES, _CALL = 9, 10, 11, 12, 20
_ROW_WORDS = _CALL + CALL_WORDS
# The int64 in a control block: the posted job's address or 0, the count of postings, the threads
# that the caller needs and, a cache line away, the workers that are inside the job.
_POSTED, _POSTINGS, _WANTED, _INSIDE = 0, 1, 2, 16
_CONTROL_WORDS = 24
_ALWAYS = np.ones(1, bool)


@primitive(lambda amount, words, *indexes: words.dtype)
def add_atomically(emit: Emitter, amount: Operand, words: Operand, *indexes: Operand) -> Value:
    """Add to `words[indexes]`, and return what it was."""
    address = emit.address(words, *map(emit.index, indexes))
    return emit.builder.atomic_rmw("add", address, emit.cast(amount, emit.result), "seq_cst")


@primitive(lambda words, *indexes: words.dtype)
def load_atomically(emit: Emitter, words: Operand, *indexes: Operand) -> Value:
    """`words[indexes]`, where other threads may be writing."""
    address = emit.address(words, *map(emit.index, indexes))
    return emit.builder.load_atomic(address, "seq_cst", align=8)


@primitive(nothing)
def pause(emit: Emitter) -> None:
    """Tell the processor that this is a spin loop."""
    if IS_X86:
        emit.intrinsic("x86.sse2.pause", ir.VoidType())


@primitive(nothing)
def yield_core(emit: Emitter) -> None:
    """Offer this core to any thread that waits for it."""
    signature = ir.FunctionType(INT32, [])
    emit.builder.call(cgutils.get_or_insert_function(emit.builder.module, signature, _YIELD), [])


@primitive(lambda *operands: types.Array(types.int64, 2, "C"))
def table_at(emit: Emitter, address: Operand, width: Operand) -> Value:
    """The table of int64 at `address`, whose first value is its number of rows."""
    table = emit.context.make_array(emit.result)(emit.context, emit.builder)
    data, word = emit.builder.inttoptr(address.value, table.data.type), cgutils.intp_t(8)
    shape = [emit.builder.load(data), emit.index(width)]
    strides = [emit.builder.mul(shape[1], word), word]
    populate_array(table, data, shape, strides, word, meminfo=None)
    return table._getvalue()


def record_call(emit: Emitter, start: Value) -> None:
    """Write at `start`, unless it is there, what `replay` needs to repeat this call of the kernel.

    The record is the address of a function that unpacks the arguments, followed by the arguments.
    """
    builder, kernel = emit.builder, emit.builder.function
    arguments = emit.context.call_conv.get_arguments(kernel)
    unpack = ir.Function(builder.module, _REPLAY, builder.module.get_unique_name("unpack"))
    unpack.linkage = "internal"
    for attribute in ("noinline", "optnone"):  # LLVM is slow to optimise so long a call
        unpack.attributes.add(attribute)
    layout = ir.LiteralStructType([unpack.type, *(argument.type for argument in arguments)])
    assert emit.context.get_abi_sizeof(layout) <= 8 * CALL_WORDS

    def fields(within: ir.IRBuilder, start: Value) -> list[Value]:
        record = within.bitcast(start, layout.as_pointer())
        return [within.gep(record, [INT32(0), INT32(i)]) for i in range(len(layout))]

    with builder.if_then(cgutils.is_null(builder, builder.load(start))):
        for value, field in zip([unpack, *arguments], fields(builder, start), strict=True):
            builder.store(value, field)

    inner = ir.IRBuilder(unpack.append_basic_block())
    # Numba's first parameters receive the result and any exception. Kernels have neither.
    outputs = [
        inner.bitcast(inner.alloca(cgutils.voidptr_t), output.type)
        for output in kernel.args[: -len(arguments)]
    ]
    values = map(inner.load, fields(inner, unpack.args[0])[1:])
    inner.call(kernel, [*outputs, *values], attrs=["noinline"])
    inner.ret_void()


@primitive(nothing)
def replay(emit: Emitter, words: Operand, *indexes: Operand) -> None:
    """Make the call that is recorded from `words[indexes]` on. Its arrays must still exist."""
    builder, start = emit.builder, emit.address(words, *map(emit.index, indexes))
    unpack = builder.load(builder.bitcast(start, _REPLAY.as_pointer().as_pointer()))
    builder.call(unpack, [builder.bitcast(start, cgutils.voidptr_t)])


class Tasks(NamedTuple):
    """A kernel's last argument: the tasks 0 to `length` - 1, shared among threads.

    Each thread starts on a range of its own, so that it finds its rows of the last pass in its
    cache. Then it steals from the others' ranges.
    """

    job: Array
    length: int
    batch: int
    """The tasks that are claimed at a time."""
    quota: int
    """The job pauses once a thread has done this many batches."""
    thread: int


@primitive(lambda tasks: CallIterator(_next_task, tasks))
def claim(emit: Emitter, tasks: Operand) -> Value:
    """An iterator over the tasks that this thread gets.

    It also records the kernel's first call, which `Job` makes while paused and so gets no tasks.
    """
    job, thread = (emit.member(tasks, name) for name in ("job", "thread"))
    record_call(emit, emit.address(job, emit.index(thread), cgutils.intp_t(_CALL)))
    return tasks.value


@routine
def _next_task(tasks: Tasks) -> int:
    """The next task for this thread, or -1 if there is none or the job is paused."""
    job, own, n_threads, turn = tasks.job, np.uint64(tasks.thread), len(tasks.job), 0
    while job[own, _NEXT] == job[own, _END]:
        if turn == n_threads or load_atomically(job, 0, _IS_PAUSED):
            return -1
        owner = (tasks.thread + turn) % n_threads
        first, stop = owner * tasks.length // n_threads, (owner + 1) * tasks.length // n_threads
        turn += 1
        if first + load_atomically(job, owner, _CLAIMS) < stop:
            first = minimum(first + add_atomically(tasks.batch, job, owner, _CLAIMS), stop)
            job[own, _NEXT], job[own, _END] = first, minimum(first + tasks.batch, stop)
            job[own, _BATCHES] += 1
            if job[own, _BATCHES] % tasks.quota == 0:
                add_atomically(1, job, 0, _IS_PAUSED)
    task: int = job[own, _NEXT]
    job[own, _NEXT] = task + 1
    return task


@kernel
def _caller_loop(
    control: Array, jobs: Array, n_threads: int, done: int, stop: int, keep_going: Array
) -> tuple[int, int]:
    """The caller's loop: cycle through `jobs` until one pauses or `done` reaches `stop`.

    Returns the new `done` and `stop`. A job that clears `keep_going[0]` is the last.
    """
    control[_WANTED] = n_threads
    while done < stop:
        address = jobs[done % len(jobs)]
        job = table_at(address, _ROW_WORDS)
        job[0, _IS_PAUSED] = 0
        if len(job) > 1:
            add_atomically(address, control, _POSTED)
            add_atomically(1, control, _POSTINGS)
        replay(job, 0, _CALL)
        if len(job) > 1:
            add_atomically(-address, control, _POSTED)
            spins = np.intp(0)
            while load_atomically(control, _INSIDE):
                spins = _wait(spins)
        if job[0, _IS_PAUSED]:
            break
        for owner in range(len(job)):
            keep_rolled()
            job[owner, _CLAIMS] = job[owner, _BATCHES] = 0
        done += 1
        stop = stop if keep_going[0] else done
    control[_WANTED] = 0
    return done, stop


@kernel
def _worker_loop(control: Array, thread: int) -> None:
    """A worker's loop: join each posted job, until it has not been needed for a while."""
    seen, spins, patience = 0, np.intp(0), _SPINS_BEFORE_SLEEP
    while patience:
        postings = load_atomically(control, _POSTINGS)
        if postings != seen:
            # The caller keeps a posted job alive while any worker is inside.
            add_atomically(1, control, _INSIDE)
            address = load_atomically(control, _POSTED)
            if address:
                job = table_at(address, _ROW_WORDS)
                if thread < len(job):
                    replay(job, thread, _CALL)
            add_atomically(-1, control, _INSIDE)
            seen, spins = postings, np.intp(0)
        spins = _wait(spins)
        patience = (
            _SPINS_BEFORE_SLEEP if thread < load_atomically(control, _WANTED) else patience - 1
        )


@inline
def _wait(spins: np.intp) -> np.intp:
    """One turn of a spin loop. It yields now and then, in case threads outnumber cores."""
    pause()
    if spins == _SPINS_BEFORE_YIELD:
        yield_core()
    return spins % _SPINS_BEFORE_YIELD + 1


Call: TypeAlias = Callable[[Tasks], None]
"""A kernel with all its arguments but the tasks."""

_NO_TASKS = Tasks(np.zeros((1, 1), np.int64), 0, 0, 0, 0)


def threads_for(work: int, is_repeated: bool = False) -> int:
    """The threads that are worth starting for `work`.

    Each costs `WORK_PER_THREAD` to set up, and the t-th saves 1 / (t (t - 1)) of the work.
    """
    shares = work * (TYPICAL_PASSES if is_repeated else 1) // WORK_PER_THREAD
    useful = (1 + math.isqrt(1 + 4 * shares)) // 2
    return min(thread_limit(), useful) if useful > 1 else 1


def bind(compiled: Callable[..., None], variant: Hashable, *arguments: object) -> Call:
    """Fix all of a kernel's arguments but the tasks. See `entry_point` for `variant`."""
    return partial(entry_point(compiled, variant, *arguments, _NO_TASKS), *arguments)


class Job:
    """A kernel's tasks, with one recorded call for each thread. `run` can repeat it."""

    def __init__(self, n_tasks: int, work: int, calls: Sequence[Call], batch: int = 1) -> None:
        n_batches = -(-n_tasks // batch)
        self.n_threads = max(min(len(calls), n_batches), 1)
        self._calls = calls  # they keep their arrays alive
        self._table = table = np.zeros((self.n_threads, _ROW_WORDS), np.int64)
        self.address = address_of(table)
        table[0, _N_THREADS], table[0, _IS_PAUSED] = self.n_threads, True
        quota = 1 + n_batches * WORK_PER_PAUSE // max(work, n_batches, 1)
        for thread in range(self.n_threads):
            calls[thread](Tasks(table, n_tasks, batch, quota, thread))  # only to be recorded


def run(*jobs: Job, rounds: int = 1, keep_going: Array = _ALWAYS) -> int:
    """Run the jobs in turn, `rounds` times or until one clears `keep_going[0]`.

    Returns the number of jobs completed.
    """
    addresses = np.array([job.address for job in jobs])
    n_threads, done, stop = max([job.n_threads for job in jobs]), 0, rounds * len(jobs)
    while done < stop:  # Ctrl-C is handled here, while no worker is busy
        arguments = _pool.control_block(n_threads), addresses, n_threads, done, stop, keep_going
        done, stop = entry_point(_caller_loop, None, *arguments)(*arguments)
    return done


def run_once(n_tasks: int, work: int, calls: Sequence[Call]) -> None:
    """Make a job and run it once."""
    run(Job(n_tasks, work, calls))


def load_worker_loop() -> Callable[[Array, int], None]:
    return entry_point(_worker_loop, None, np.zeros(_CONTROL_WORDS, np.int64), 0)


class _Caller(threading.local):
    """Each calling thread's control block, and the numbers of the workers attached to it."""

    def __init__(self) -> None:
        self.control = np.zeros(_CONTROL_WORDS, np.int64)
        self.attached: set[int] = set()


class _WorkerPool:
    """The pool of daemon threads. Unlike an executor's, they outlive the main thread."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._inbox: SimpleQueue[tuple[Array, int, set[int]]] = SimpleQueue()
        self._caller, self._lock, self._count = _Caller(), threading.Lock(), 0

    def control_block(self, n_threads: int) -> Array:
        """The calling thread's control block, after asking `n_threads` - 1 workers to watch it."""
        control, attached = self._caller.control, self._caller.attached
        for thread in range(1, n_threads):
            if thread not in attached:
                self._grow(thread)
                attached.add(thread)
                self._inbox.put((control, thread, attached))
        return control

    def _grow(self, count: int) -> None:
        with self._lock:
            while self._count < count:
                # Load here: a worker that did so might hold Numba's lock at a fork.
                compiled = load_worker_loop()
                threading.Thread(None, self._work, "xpkmeans", [compiled], daemon=True).start()
                self._count += 1

    def _work(self, worker_loop: Callable[[Array, int], None]) -> None:
        while True:
            control, thread, attached = self._inbox.get()
            worker_loop(control, thread)
            while thread < control[_WANTED]:  # a job began while this thread waited for the GIL
                worker_loop(control, thread)
            attached.discard(thread)


_pool = _WorkerPool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)  # a child inherits no threads
