"""The checked input, as the algorithm and the engines see it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

from .namespace import Array, DType, Namespace, is_sparse, on_device_of
from .upload import upload

PerRow: TypeAlias = Any
"""A value for each row, kept with the rows: an array, or one for each shard."""


@dataclass(frozen=True)
class Data:
    """Rows and weights on the device where the work runs. Neither is ever written to.

    The rows may be sparse or lie in shards, so the algorithm reads X only through `take`, and
    per-row values only through `at`, `map`, `add` and `gather`. The last three call a function of
    (a shard's `Data`, its part of each per-row argument). Rows in memory are their only shard.
    """

    X: Array
    """(n, d): C-contiguous floats or integers of at most 16 bits, possibly read-only; or floats in
    canonical CSR form."""
    weights: PerRow
    """Of dtype `wide`, from 0 to 1 and not all 0; None when all rows weigh the same."""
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
    """Independent problems, stacked: each has an equal run of the rows, and one of the centres,
    from which its labels count."""
    shard: int = 0
    first_row: int = 0
    """The place of this shard's rows among all."""
    n_stored: int | None = None
    """The number of values that X stores, if it is sparse."""

    @property
    def is_plain(self) -> bool:
        """Whether X is one dense array."""
        return not is_sparse(self.X)

    @property
    def epsilons(self) -> tuple[float, float]:
        """Those of `wide` and of `dtype`."""
        return float(self.xp.finfo(self.wide).eps), float(self.xp.finfo(self.dtype).eps)

    def put(self, values: object, dtype: DType = None) -> Array:
        """Host values as an array on the data's device."""
        if (
            self.xp is not np
            and isinstance(values, np.ndarray)
            and compat.is_cupy_namespace(self.xp)
        ):
            with on_device_of(self.device):
                return upload(np.asarray(values, dtype))
        return self.xp.asarray(values, dtype=dtype, device=self.device)

    def arange(self, stop: int) -> Array:
        return self.xp.arange(stop, device=self.device)

    def take(self, indexes: Array) -> Array:
        """Dense copies of the given rows."""
        if is_sparse(self.X):
            return self.X[indexes].toarray()
        return self.xp.take(self.X, indexes, axis=0)

    def rows(self, indexes: Array) -> Array:
        """The same in the dtype of centres."""
        return self.xp.astype(self.take(indexes), self.dtype, copy=False)

    def at(self, values: PerRow, indexes: Array) -> Array:
        return self.xp.take(values, indexes)

    def map(self, function: Callable[..., Any], *arguments: Any) -> PerRow:
        """The results, left with their shards."""
        return function(self, *arguments)

    def map_rows(self, function: Callable[..., Array], *arguments: Any) -> PerRow:
        """The same for a function that reads the shard's X."""
        return function(self, *arguments)

    def add(self, function: Callable[..., Array], *arguments: Any) -> Array:
        """The sum of the shards' results."""
        return function(self, *arguments)

    def gather(self, function: Callable[..., tuple[Array, ...]], *arguments: Any) -> Any:
        """Each of the results' small arrays, concatenated in the order of the shards."""
        return function(self, *arguments)

    def join(self, values: PerRow) -> Array:
        """Per-row values as the one array that the caller gets."""
        return values

    def subset(self, rows: Array, weights: Array | None = None) -> "Data":
        """Other rows, in memory on the same device."""
        return Data(rows, weights, self.xp, self.device, self.dtype, self.wide, self.is_spherical)

    def weigh(self, values: Array) -> Array:
        """Within one shard."""
        return values if self.weights is None else values * self.weights
