"""Bounds on distances, which let a pass skip rows and panels.

Each row keeps an upper bound on the distance to its centre and, for each group of centres, a lower
bound on the distance to all but its own. When centres move, the triangle inequality loosens these
by as much. A group whose lower bound exceeds the upper bound cannot hold the nearest centre.

Bounds are float32, in the filter's units, and every operation on them rounds outwards.
"""

from typing import NamedTuple

from ..._namespace import Array
from .block import Block
from .filter import DOWN, INFINITY, UP, ZERO
from .jit import routine
from .simd.arithmetic import fill, maximum, minimum
from .simd.memory import LANES, SWEEP, append_lanes, gather, load, store


class Drift(NamedTuple):
    """How far centres have moved since the last pass, at most."""

    of_center: Array
    of_panel: Array
    """(groups, panels in a group)."""


@routine
def loosen(block: Block, drift: Drift, previous: Array, unsure: Array) -> int:
    """Allow for `drift`, and list in `unsure` the rows that it may give another label.

    Returns their number. The labels are copied to `previous`.
    """
    lowest = block.lowest
    for row in range(0, block.n_rows, LANES):
        store(fill(LANES, INFINITY), lowest, row)
    for group in range(len(block.lower)):
        step = ZERO
        for moved in drift.of_panel[group]:
            step = maximum(moved, step)
        for row in range(0, block.n_rows, LANES):
            lower = maximum((load(LANES, block.lower, group, row) - step) * DOWN, ZERO)
            store(lower, block.lower, group, row)
            store(minimum(lower, load(LANES, lowest, row)), lowest, row)

    for row in range(0, block.n_rows, LANES):
        labels = load(LANES, block.labels, row)
        store(labels, previous, row)
        upper = (load(LANES, block.upper, row) + gather(drift.of_center, labels)) * UP
        store(upper, block.upper, row)
    return list_failing(lowest, block.upper, block.n_rows, unsure)


@routine
def list_failing(lower: Array, upper: Array, n_rows: int, rows: Array) -> int:
    """List the rows whose lower bound does not exceed their upper bound; return their number."""
    count = 0
    for row in range(0, n_rows, SWEEP):
        fails = load(SWEEP, lower, row) <= load(SWEEP, upper, row)
        count = append_lanes(rows, count, fails, row)
    while count and rows[count - 1] >= n_rows:
        count -= 1
    return count
