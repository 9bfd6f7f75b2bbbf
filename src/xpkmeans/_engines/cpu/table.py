"""Every row's distance to every centre, by direct differences in float64.

A tile of differences runs at about the speed of a matrix product, and nothing in it cancels.
"""

from functools import partial

import numpy as np

from ..._data import Data
from ..._namespace import Array
from .jit import inline, kernel
from .plan import search_work
from .pool import share, threads_for
from .simd.arithmetic import Vector, fill, lane, multiply_add, sqrt, to_float64
from .simd.memory import aligned_zeros, load, round_up
from .simd.rows import read, readable
from .tasks import Tasks, claim
from .tuning import PANEL

# A tile is four rows by two registers of float64.
_HEIGHT = 4
_WIDTH = PANEL // 2
# A task's rows stay in cache while the centres pass by.
_TASK_VALUES = 1 << 14
_MOST_TASK_ROWS = 64
# What a difference costs, in multiply-adds of the filter.
_DIFFERENCE_WORK = 4


def distance_table(data: Data, centers: Array, half_scale: float) -> Array:
    """(n, k) plain distances, divided twice by `half_scale`; on the sphere, 1 - cosine."""
    (n, d), k = data.X.shape, len(centers)
    panels = aligned_zeros((round_up(k, _WIDTH) // _WIDTH, d, _WIDTH), np.float64)
    panels[np.arange(k) // _WIDTH, :, np.arange(k) % _WIDTH] = centers
    table, work = np.empty((n, k), data.dtype), _DIFFERENCE_WORK * search_work(n, d, k)
    size = round_up(min(_TASK_VALUES // d + 1, _MOST_TASK_ROWS), _HEIGHT)
    job = partial(_write_table, readable(data.X), panels, data.is_spherical, 1 / half_scale, table)
    jobs = [partial(job, np.zeros((size, d))) for _ in range(threads_for(work))]
    share(-(-n // size), work, jobs)
    return table


@kernel
def _write_table(
    X: Array,
    panels: Array,
    is_spherical: bool,
    factor: float,
    table: Array,
    rows: Array,
    tasks: Tasks,
) -> None:
    size, d = rows.shape
    for task in claim(tasks):
        block = table[task * size : (task + 1) * size]
        for row in range(len(block)):
            for column in range(d):
                rows[row, column] = lane(to_float64(read(1, X, task * size + row, column)), 0)
        for panel in range(len(panels)):
            for top in range(0, len(block), _HEIGHT):
                tile = rows[top:]
                first = second = third = fourth = fill(_WIDTH, 0.0)
                for column in range(np.uint64(d)):
                    centers = load(_WIDTH, panels, panel, column, 0)
                    first = _add_square(centers - tile[0, column], first)
                    second = _add_square(centers - tile[1, column], second)
                    third = _add_square(centers - tile[2, column], third)
                    fourth = _add_square(centers - tile[3, column], fourth)
                _write(first, is_spherical, factor, block, top, panel)
                _write(second, is_spherical, factor, block, top + 1, panel)
                _write(third, is_spherical, factor, block, top + 2, panel)
                _write(fourth, is_spherical, factor, block, top + 3, panel)


@inline
def _add_square(gaps: Vector, sums: Vector) -> Vector:
    return multiply_add(gaps, gaps, sums)


@inline
def _write(
    squares: Vector, is_spherical: bool, factor: float, block: Array, row: int, panel: int
) -> None:
    if row < len(block):
        distances = squares * 0.5 if is_spherical else sqrt(squares) * factor * factor
        for number in range(min(_WIDTH, block.shape[1] - panel * _WIDTH)):
            block[row, panel * _WIDTH + number] = lane(distances, number)
