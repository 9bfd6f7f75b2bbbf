"""Runs kernels on CuPy's current device and stream.

Triton's own launcher needs a C compiler and does not know that stream, so CuPy loads the cubins.
"""

import functools
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import cupy
import numpy as np

from ..._ops.namespace import Array
from .compiler import Binary, Parameter, compile_kernel, describe, entry_values
from .tiles import Tile

Stream: TypeAlias = Any
Grid: TypeAlias = tuple[int, int, int]
"""The last axis counts stacked problems, among which each array argument is divided."""
Output = TypeVar("Output")

_PROGRAMS_PER_MULTIPROCESSOR = 32


class Hardware(NamedTuple):
    capability: int
    multiprocessors: int


def hardware() -> Hardware:
    return _hardware(cupy.cuda.runtime.getDevice())


def launch(kernel: Any, grid: Grid, tile: Tile, *arguments: Array | int) -> None:
    parameters, device = describe(kernel, arguments, grid[2]), cupy.cuda.runtime.getDevice()
    function, binary = _load(kernel, parameters, tuple(tile.items()), device)
    values = entry_values(arguments, grid[2]) + [np.uint64(0)] * binary.n_scratch
    function(grid, (binary.threads,), tuple(values), shared_mem=binary.shared_bytes)


def streams() -> tuple[Stream, Stream, Stream]:
    """The current stream, a new one, and a new one whose small kernels overtake large ones."""
    new = functools.partial(cupy.cuda.Stream, non_blocking=True)
    return cupy.cuda.get_current_stream(), new(), new(priority=-1)


def follow(later: Stream, earlier: Stream) -> None:
    """Make `later` wait for all that is queued on `earlier`."""
    later.wait_event(earlier.record())


class Graph(Generic[Output]):
    """A CUDA graph of what `work` queues, captured at the first launch and then replayed."""

    def __init__(self, work: Callable[[], Output]) -> None:
        self._work = work
        self._graph: Any = None
        self._memory: list[Any] = []

    def launch(self, stream: Stream, after: list[Stream]) -> Output:
        if self._graph is None:
            self._capture(stream)
        for earlier in after:
            follow(stream, earlier)
        self._graph.launch(stream)
        return self._output

    def _capture(self, stream: Stream) -> None:
        owner, allocate = cupy.cuda.get_current_stream(), cupy.cuda.get_allocator()

        def allocate_and_keep(size: int) -> Any:
            # The graph writes here at every launch, so the pool must not lend it out again.
            with owner:
                self._memory.append(allocate(size))
            return self._memory[-1]

        with stream, cupy.cuda.using_allocator(allocate_and_keep):
            stream.begin_capture()
            try:
                self._output = self._work()
            finally:
                self._graph = stream.end_capture()


@functools.cache
def _hardware(index: int) -> Hardware:
    device = cupy.cuda.Device(index)
    return Hardware(int(device.compute_capability), device.attributes["MultiProcessorCount"])


@functools.cache
def _load(
    kernel: Any,
    parameters: tuple[Parameter, ...],
    tile: tuple[tuple[str, int], ...],
    device: int,
) -> tuple[Any, Binary]:
    capability = _hardware(device).capability
    cuda_major = cupy.cuda.runtime.driverGetVersion() // 1000
    binary = compile_kernel(kernel, parameters, dict(tile), capability, cuda_major)
    function = cupy.RawModule(path=binary.path).get_function(binary.name)
    function.max_dynamic_shared_size_bytes = binary.shared_bytes
    return function, binary


def covering(count: int, tile: Tile, n_problems: int = 1) -> Grid:
    """A grid with one program for each block of a problem's rows."""
    return -(-count // tile["ROWS"]), 1, n_problems


def looping(most: int, tile: Tile, n_problems: int = 1) -> Grid:
    """A grid that fills the GPU, for a list whose length only the device knows."""
    full = hardware().multiprocessors * _PROGRAMS_PER_MULTIPROCESSOR
    return min(covering(most, tile)[0], -(-full // n_problems)), 1, n_problems
