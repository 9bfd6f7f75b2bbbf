"""The largest magnitude in X."""

from ..._namespace import Array
from .jit import kernel
from .simd.arithmetic import least, magnitude, minimum, multiply_add, total
from .simd.rows import read
from .tasks import Tasks, claim
from .tuning import PANEL, SCAN_VALUES


@kernel
def write_peaks(values: Array, peaks: Array, tasks: Tasks) -> None:
    """A peak for every SCAN_VALUES of the one row of `values`; NaN if any of them is not finite."""
    for task in claim(tasks):
        first = task * SCAN_VALUES
        lowest = poison = read(PANEL, values, 0, first) * 0
        for column in range(first, minimum(first + SCAN_VALUES, values.size), PANEL):
            vector = read(PANEL, values, 0, column)
            lowest = minimum(0 - magnitude(vector), lowest)
            poison = multiply_add(vector, 0, poison)
        peaks[task] = total(poison) - least(lowest)
