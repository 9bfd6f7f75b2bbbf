"""The checked rows and their metric, as the algorithm and the engines see them."""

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
class Metric:
    """What "near" means. This is the Euclidean metric; `_algorithm.metrics` has the others.

    Engines always work in squared Euclidean distances. A metric maps the rows to where those
    serve it, constrains the centres, and converts the distances to its own costs.
    """

    name = "euclidean"
    has_unit_length = False
    """Whether prepared rows and centres have unit length. Kernels that fuse `project` need it."""
    cost_per_square = 1.0
    """A row's cost is its squared distance times this."""

    def prepare(self, data: "Data") -> "Data":
        """The rows as engines must see them."""
        return data

    def project(self, data: "Data", points: Array, fallback: Array) -> Array:
        """The nearest allowed centres to `points`, or `fallback` where all are equally near."""
        return points

    def distances(self, xp: Namespace, squares: Array) -> Array:
        """What `transform` reports for these squared distances."""
        return xp.sqrt(squares)


EUCLIDEAN = Metric()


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
    metric: Metric = EUCLIDEAN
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
    zero_rows: PerRow = None
    """Which rows had no direction under the cosine metric. None if there are known to be none."""

    is_in_memory = True
    """Whether X is at hand as one array or matrix."""

    @property
    def is_plain(self) -> bool:
        """Whether X is one dense array."""
        return self.is_in_memory and not is_sparse(self.X)

    @property
    def epsilons(self) -> tuple[float, float]:
        """The machine epsilons of `wide` and of `dtype`."""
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
        """Dense copies of the given rows, in the dtype of centres."""
        return self.xp.astype(self.take(indexes), self.dtype, copy=False)

    def at(self, values: PerRow, indexes: Array) -> Array:
        """The given rows' entries of per-row values."""
        return self.xp.take(values, indexes)

    def map(self, function: Callable[..., Any], *arguments: Any) -> PerRow:
        """Call `function` on each shard, and leave the results there as per-row values."""
        return function(self, *arguments)

    def map_rows(self, function: Callable[..., Array], *arguments: Any) -> PerRow:
        """Like `map`, for a function that reads the shard's X."""
        return function(self, *arguments)

    def add(self, function: Callable[..., Array], *arguments: Any) -> Array:
        """The sum of the shards' results."""
        return function(self, *arguments)

    def gather(self, function: Callable[..., tuple[Array, ...]], *arguments: Any) -> Any:
        """Each of the results' small arrays, concatenated in the order of the shards."""
        return function(self, *arguments)

    def collect(self, values: PerRow) -> Any:
        """The small arrays that each shard holds in a tuple, concatenated over the shards."""
        return self.gather(_as_they_are, values)

    def join(self, values: PerRow) -> Array:
        """Per-row values as the one array that the caller gets."""
        return values

    def subset(self, rows: Array, weights: Array | None = None) -> "Data":
        """Data of the same kind for some prepared rows, which are in memory on this device."""
        kind = self.xp, self.device, self.dtype, self.wide, self.metric
        return Data(rows, weights, *kind, self.spare_bytes, n_stored=getattr(rows, "nnz", None))

    def weigh(self, values: Array) -> Array:
        """Per-row values of one shard, times their weights."""
        return values if self.weights is None else values * self.weights


def _as_they_are(part: Data, arrays: tuple[Array, ...]) -> tuple[Array, ...]:
    return arrays
