"""The checked input, as the algorithm and the engines see it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ._namespace import Array, DType, Namespace


@dataclass(frozen=True, slots=True)
class Data:
    """Rows and weights on the device where the work runs. Neither is ever written to."""

    X: Array
    """(n, d), C-contiguous, possibly read-only. A float, or an integer of at most 16 bits."""
    weights: Array | None
    """(n,) of dtype `wide`, from 0 to 1 and not all 0; None when all rows weigh the same."""
    xp: Namespace
    device: object
    dtype: DType
    """The dtype of centres."""
    wide: DType
    """The dtype of exact arithmetic: float64 wherever the device has it."""
    is_spherical: bool = False
    """Whether the rows have unit length, and so must the centres."""
    spare_bytes: int | None = None
    """The most that an engine may take for what only speeds it up. None leaves it the choice."""
    n_problems: int = 1
    """Independent problems, stacked: each has an equal run of the rows, and one of the centres."""

    def put(self, values: object, dtype: DType = None) -> Array:
        """Host values as an array on the data's device."""
        return self.xp.asarray(values, dtype=dtype, device=self.device)

    def arange(self, stop: int) -> Array:
        return self.xp.arange(stop, device=self.device)

    def rows(self, indexes: Array) -> Array:
        """Copies of the given rows, in the dtype of centres."""
        return self.xp.astype(self.xp.take(self.X, indexes, axis=0), self.dtype, copy=False)

    def subset(self, rows: Array) -> "Data":
        """Other rows, unweighted, on the same device."""
        return replace(self, X=rows, weights=None)

    def weigh(self, per_row: Array) -> Array:
        return per_row if self.weights is None else per_row * self.weights


def chunks(length: int, size: int) -> Iterator[slice]:
    """Slices that cover `length` items, at most `size` (and at least one) at a time."""
    size = max(size, 1)
    return (slice(start, min(start + size, length)) for start in range(0, length, size))
