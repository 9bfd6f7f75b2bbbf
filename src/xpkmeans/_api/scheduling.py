"""Works through a batch's problems: stacked, a thread each, or one after another."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias

import array_api_compat as compat

from .._input.placement import Placement, Resources, run_placed
from .._input.stacks import Batch
from .._ops.namespace import Array, chunks, namespace, on_device_of
from .._runtime.cores import limited_to, thread_limit

# Up to this n * (k + 100) * (d + 64), a CPU spends longer starting a pass than making it.
_SMALL_WORK = 1 << 21
# On the host, a stack of small problems is cache-sized, so that few wait for its slowest.
_HOST_STACK_WORK = 1 << 27
_MOST_STACKED = 65_535  # a launch's limit


class Part(NamedTuple):
    """The results of some consecutive problems."""

    arrays: tuple[Array, ...]
    """The caller's arrays, each with the problems along its first axis."""
    notes: list[Any]
    """What else is known of each problem."""


Alone: TypeAlias = Callable[[Placement, int, threading.Event | None], Part]
"""(where, a problem, an event that cancels it) -> its part."""
Together: TypeAlias = Callable[[Placement, range], Part | None]
"""(where, some problems) -> their part, or None if they cannot be stacked."""


class Work(NamedTuple):
    batch: Batch
    k: int
    alone: Alone
    together: Together
    may_overlap: bool
    """Whether problems may run on several threads."""
    progress: bool = False


def run_batch(work: Work, passes: int, resources: Resources) -> tuple[Part, str]:
    """The part of all problems, and the device that they ran on."""
    b = work.batch.X.shape[0]

    def job(placement: Placement) -> tuple[Part, str]:
        with contextlib.closing(_parts(work, placement)) as parts:
            return _join(_with_bar(parts, b) if work.progress else parts, b), placement.device

    return run_placed(job, work.batch.outline(), work.k, passes, resources, b)


def _parts(work: Work, placement: Placement) -> Generator[Part, None, None]:
    b, n, d = work.batch.X.shape
    size = n * (work.k + 100) * (d + 64)
    if not placement.uses_numpy or size <= _SMALL_WORK:
        for run in chunks(b, _HOST_STACK_WORK // size if placement.uses_numpy else _MOST_STACKED):
            yield from _stacked(work, placement, range(b)[run])
        return
    for problem in range(b):  # the answer changes once the kernels are loaded
        n_threads = min(thread_limit(), b - problem)
        if work.may_overlap and placement.engine.gains_from_overlap(n, d, work.k, n_threads):
            yield from _on_threads(work, placement, range(problem, b), n_threads)
            return
        yield work.alone(placement, problem, None)


def _stacked(work: Work, placement: Placement, problems: range) -> Iterator[Part]:
    """Problems that cannot be stacked are halved, until those in the way run alone."""
    if len(problems) == 1:
        yield work.alone(placement, problems[0], None)
    elif part := work.together(placement, problems):
        yield part
    else:
        for half in chunks(len(problems), -(-len(problems) // 2)):
            yield from _stacked(work, placement, problems[half])


def _on_threads(
    work: Work, placement: Placement, problems: range, n_threads: int
) -> Iterator[Part]:
    cancelled = threading.Event()

    def on_one_thread(problem: int) -> Part:
        with limited_to(1):
            return work.alone(placement, problem, cancelled)

    executor = ThreadPoolExecutor(n_threads, "xpkmeans-batch")
    try:
        yield from executor.map(on_one_thread, problems)
    finally:
        cancelled.set()
        executor.shutdown(cancel_futures=True)


def _with_bar(parts: Iterable[Part], b: int) -> Iterator[Part]:
    from tqdm.auto import tqdm

    with tqdm(desc="k-means", total=b, unit="problem") as bar:
        for part in parts:
            bar.update(part.arrays[0].shape[0])
            yield part


def _join(parts: Iterator[Part], b: int) -> Part:
    """Parts are copied into place as they come, so that the result is never held twice."""
    first = next(parts)
    model, parts = first.arrays[0], itertools.chain([first], parts)
    xp, device = namespace(model), compat.device(model)
    if model.shape[0] == b:
        (only,) = parts
        return only
    if compat.is_jax_array(model):  # it cannot be written to
        arrays, lists = zip(*parts, strict=True)
        joined = tuple(xp.concat(pieces) for pieces in zip(*arrays, strict=True))
        return Part(joined, list(itertools.chain(*lists)))
    with on_device_of(model):
        shapes = [((b, *array.shape[1:]), array.dtype) for array in first.arrays]
        whole = Part(tuple(xp.empty(s, dtype=dtype, device=device) for s, dtype in shapes), [])
    start = 0
    for part in parts:
        stop = start + part.arrays[0].shape[0]
        with on_device_of(model):
            for target, array in zip(whole.arrays, part.arrays, strict=True):
                target[start:stop, ...] = array
        whole.notes.extend(part.notes)
        start = stop
    return whole
