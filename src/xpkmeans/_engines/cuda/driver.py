"""Runs kernels on CuPy's current device and stream.

Triton's own launcher needs a C compiler and does not know that stream, so CuPy loads the cubins.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import cupy
import numpy as np

from ..._ops.namespace import Array
from .compiler import Binary, Parameter, compile_kernel, describe, entry_values
from .tiles import Tile

Grid: TypeAlias = tuple[int, int, int]
"""The last axis counts stacked problems, among which each array argument is divided."""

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


class Graph:
    """Queues the same work again and again: at first as it is, and then as a CUDA graph.

    The work must neither allocate memory nor wait for the device.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._has_run = work, False

    def launch(self) -> None:
        if self._has_run:
            self._graph.launch(cupy.cuda.get_current_stream())
        else:  # this loads the kernels, and keeps the GPU busy during the capture
            self._work()
        self._has_run = True

    @functools.cached_property
    def _graph(self) -> Any:
        with cupy.cuda.Stream(non_blocking=True) as stream:  # the default one cannot be captured
            stream.begin_capture()
            try:
                self._work()
            finally:
                graph = stream.end_capture()
        return graph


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
