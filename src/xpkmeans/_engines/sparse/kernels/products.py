"""The products of rows with panels of centres."""

import functools
from collections.abc import Callable

import numpy as np

from ...._namespace import Array
from ...cpu.jit import kernel
from ...cpu.simd.arithmetic import fill, multiply_add
from ...cpu.simd.memory import load, store
from ...cpu.tasks import Tasks, claim

PACKED_COLUMNS = 64
"""Columns in a task of `pack`: their part of a panel stays in the nearest cache."""


@kernel
def pack(centers: Array, panels: Array, tasks: Tasks) -> None:
    """`panels[panel, column, lane]` becomes -2 times that column of the lane's centre."""
    (k, d), lanes = centers.shape, panels.shape[2]
    for task in claim(tasks):
        start = task * PACKED_COLUMNS
        for first in range(0, k, lanes):
            block = panels[first // lanes, start : start + PACKED_COLUMNS]
            for lane in range(min(lanes, k - first)):
                source = centers[first + lane, start:d]
                for column in range(len(block)):
                    block[column, lane] = -2 * source[column]


@functools.cache
def multiplier(lanes: int) -> Callable[..., None]:
    """The kernel for panels of that width, whose sums stay in registers."""

    def multiply(
        values: Array,
        columns: Array,
        starts: Array,
        panels: Array,
        task_rows: int,
        products: Array,
        squares: Array,
        panel: int,
        tasks: Tasks,
    ) -> None:
        """With one panel, which the threads so share in cache. Also the rows' squared lengths."""
        for task in claim(tasks):
            for row in range(task * task_rows, min((task + 1) * task_rows, len(squares))):
                sums, square = fill(lanes, panels.dtype.type(0)), 0.0
                for entry in range(starts[row], starts[row + 1]):
                    value = values[entry]
                    sums = multiply_add(load(lanes, panels, panel, columns[entry], 0), value, sums)
                    square += np.float64(value) ** 2
                store(sums, products, row, panel * lanes)
                squares[row] = square

    multiply.__qualname__ += f"_{lanes}"
    return kernel(multiply)
