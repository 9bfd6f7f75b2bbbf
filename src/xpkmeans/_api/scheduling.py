"""Works through a batch's problems: stacked, a thread each, or one after another."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias

import array_api_compat as compat

from .._boundary.problems import Batch
from .._engines.portable import PortableEngine
from .._engines.portable.tiny import TinyEngine
from .._input.placement import Placement, run_placed
from .._ops.namespace import Array, chunks, namespace, on_device_of, to_host
from .._runtime.cores import limited_to, thread_limit

# Up to this n * (k + 100) * (d + 64), a CPU spends longer starting a pass than making it.
_SMALL_WORK = 1 << 21
# Below this `search_work`, threads would spend a fit waiting for each other's Python.
_THREAD_WORK = 1 << 22
# On the host, a stack of small problems is cache-sized, so that few wait for its slowest.
_HOST_STACK_WORK = 1 << 27
_MOST_STACKED = 65_535  # a launch's limit


class Part(NamedTuple):
    """What some consecutive problems came to."""

    arrays: tuple[Array, ...]
    """The caller's arrays, each with the problems along its first axis."""
    notes: list[Any]


Alone: TypeAlias = Callable[[Placement, int, threading.Event | None], Part]
"""(where, a problem, an event that cancels it) -> its part."""
Together: TypeAlias = Callable[[Placement, Placement, range], Part | None]
"""(the site of a stack, that of one problem, the problems) -> None if they cannot be stacked."""


class Work(NamedTuple):
    batch: Batch
    k: int
    alone: Alone
    together: Together
    may_overlap: bool
    """Whether problems may run on several threads."""
    progress: bool = False


def run_batch(work: Work, passes: int, device: object, engine: str) -> tuple[Part, str]:
    """The part of all problems, and where they ran."""

    def job(placement: Placement) -> tuple[Part, str]:
        if placement.fetch is to_host:  # the engine goes by the size of one problem
            first = work.batch.problem(0)[0]
            placement = run_placed(
                lambda placement: placement, first, work.k, passes, "cpu", engine
            )
        b = work.batch.X.shape[0]
        with contextlib.closing(_parts(work, placement)) as parts:
            return _join(_with_bar(parts, b) if work.progress else parts, b), placement.name

    return run_placed(job, work.batch.outline(), work.k, passes, device, engine)


def _parts(work: Work, placement: Placement) -> Generator[Part, None, None]:
    b, n, d = work.batch.X.shape
    size = n * (work.k + 100) * (d + 64)
    if placement.fetch is not to_host or size <= _SMALL_WORK:
        stack_site, most = placement, _MOST_STACKED
        if placement.fetch is to_host:
            stack_site, most = (
                placement._replace(make_engine=PortableEngine),
                _HOST_STACK_WORK // size,
            )
        for run in chunks(b, most):
            yield from _stacked(work, stack_site, placement, range(b)[run])
    elif work.may_overlap and placement.make_engine not in (PortableEngine, TinyEngine):
        yield from _on_threads(work, placement)
    else:
        yield from (work.alone(placement, p, None) for p in range(b))


def _stacked(
    work: Work, stack_site: Placement, placement: Placement, problems: range
) -> Iterator[Part]:
    """Problems that cannot be stacked are halved, until those in the way run alone."""
    if len(problems) == 1:
        yield work.alone(placement, problems[0], None)
    elif part := work.together(stack_site, placement, problems):
        yield part
    else:
        for half in chunks(len(problems), -(-len(problems) // 2)):
            yield from _stacked(work, stack_site, placement, problems[half])


def _on_threads(work: Work, placement: Placement) -> Iterator[Part]:
    from .._engines.cpu.tuning import search_work
    from .._runtime.threads import threads_for

    b, n, d = work.batch.X.shape
    n_threads, size = min(thread_limit(), b), search_work(n, d, work.k)
    if size < _THREAD_WORK or n_threads < max(threads_for(size), 2):
        yield from (
            work.alone(placement, p, None) for p in range(b)
        )  # each on the engine's threads
        return
    cancelled = threading.Event()

    def on_one_thread(problem: int) -> Part:
        with limited_to(1):
            return work.alone(placement, problem, cancelled)

    executor = ThreadPoolExecutor(n_threads, "xpkmeans-batch")
    try:
        yield from executor.map(on_one_thread, range(b))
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
