"""Runs kernels on CuPy's current device and stream.

Triton's own launcher needs a C compiler and does not know that stream, so CuPy loads the cubins.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
import numpy as np

from ..._namespace import Array
from ..protocol import Outcome
from .compiler import STRIDES, Binary, Parameter, compile_kernel
from .tiles import Tile


class Hardware(NamedTuple):
    capability: int
    multiprocessors: int


def hardware() -> Hardware:
    return _hardware(cupy.cuda.runtime.getDevice())


def launch(kernel: Any, grid: tuple[int, ...], tile: Tile, *arguments: Array | int) -> None:
    parameters = tuple(
        (None, name in STRIDES and argument % 16 == 0)
        if isinstance(argument, int)
        else (argument.dtype, argument.data.ptr % 16 == 0)
        for name, argument in zip(kernel.arg_names, arguments, strict=False)
    )
    function, binary = _load(kernel, parameters, tuple(tile.items()), cupy.cuda.runtime.getDevice())
    values = [np.int32(value) if isinstance(value, int) else value for value in arguments]
    values += [np.uint64(0)] * binary.n_scratch
    function(grid, (binary.threads,), tuple(values), shared_mem=binary.shared_bytes)


def record(work: Callable[[], Outcome]) -> Callable[[], Outcome]:
    """Capture what `work` queues as a CUDA graph. Each call of the result queues it all again."""
    stream, allocate = cupy.cuda.get_current_stream(), cupy.cuda.get_allocator()
    blocks = []

    def allocate_and_keep(size: int) -> Any:
        # The graph will write here in every replay, so the pool must not lend it out again.
        with stream:
            blocks.append(allocate(size))
        return blocks[-1]

    # The default stream cannot be captured.
    recorder = cupy.cuda.Stream(non_blocking=True)
    with recorder, cupy.cuda.using_allocator(allocate_and_keep):
        recorder.begin_capture()
        try:
            outcome = work()
        finally:
            graph = recorder.end_capture()

    def replay(_memory: object = blocks) -> Outcome:
        graph.launch(stream)
        return outcome

    return replay


@functools.cache
def _hardware(index: int) -> Hardware:
    device = cupy.cuda.Device(index)
    return Hardware(int(device.compute_capability), device.attributes["MultiProcessorCount"])


@functools.cache
def _load(
    kernel: Any,
    parameters: tuple[tuple[Any, bool], ...],
    tile: tuple[tuple[str, int], ...],
    device: int,
) -> tuple[Any, Binary]:
    described = tuple(Parameter(*parameter) for parameter in parameters)
    binary = compile_kernel(kernel, described, dict(tile), _hardware(device).capability)
    function = cupy.RawModule(path=binary.path).get_function(binary.name)
    function.max_dynamic_shared_size_bytes = binary.shared_bytes
    return function, binary
