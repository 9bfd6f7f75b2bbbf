"""Independent problems along a leading axis: one at a time, or stacked on one engine."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from .._engines.base import Engine
from .._engines.portable import PortableEngine
from .._engines.sharded.shard import Outline
from .._ops.data import Metric
from .._ops.namespace import Array, is_sparse, namespace, on_device_of, share
from .arrays import as_real_array
from .budget import plan_chunks
from .dataset import Dataset, open_dataset
from .placement import Placement
from .preprocessing import Preprocessing
from .source import Source


class Batch(NamedTuple):
    X: Array
    """(b, n, d)."""
    weights: Array | None
    """(b, n)."""
    centers: Array | None
    """(b, k, d)."""

    def problem(self, p: int) -> tuple[Source, Array | None, Array | None]:
        X, weights, centers = (None if array is None else array[p, ...] for array in self)
        return Source(X, X, "memory"), weights, centers

    def part(self, problems: range) -> "Batch":
        run = slice(problems.start, problems.stop)
        return Batch(*(None if array is None else array[run, ...] for array in self))

    def outline(self) -> Source:
        """A source with the shape and kind of all the rows, end to end, but not their values."""
        b, n, d = self.X.shape
        return Source(Outline((b * n, d)), self.X, "memory")


def as_batch(name: str, value: Any, may_be_empty: bool = False) -> Array:
    """`value` as a real array with problems, rows and columns."""
    if is_sparse(value):
        raise TypeError(f"{name} is sparse, but a batch is a dense 3-D array; call kmeans on it")
    array = as_real_array(name, value)
    shape = tuple(array.shape)
    if len(shape) != 3:
        raise ValueError(
            f"{name} has shape {shape}, but a batch must be 3-D (problems, rows, columns); "
            "reshape it, or stack the problems"
        )
    if 0 in shape[2 * may_be_empty :]:
        missing = ("problems", "rows", "columns")[shape.index(0, 2 * may_be_empty)]
        raise ValueError(f"{name} has shape {shape}: no {missing}; pass at least one")
    return array


@contextlib.contextmanager
def naming(problem: int) -> Iterator[None]:
    """Errors about the input say which problem they are about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in problem {problem}, {error}") from None


def open_stack(
    batch: Batch, placement: Placement, metric: Metric, k: int, own_bytes: int, **options: Any
) -> Dataset | None:
    """`open_dataset` for all the problems on one engine, with k clusters each.

    None if they do not fit in memory together, or one is faulty or must be rescaled.
    """
    b, outline = batch.X.shape[0], batch.outline()
    if not placement.engine.takes_stacks:
        placement = placement._replace(engine=PortableEngine)
    own_bytes += outline.nbytes  # putting the rows end to end may copy them
    preprocessing = Preprocessing(placement.fetch, outline.is_single, metric)
    try:
        if plan_chunks(outline, placement, preprocessing, b * k, own_bytes).chunk_rows is not None:
            return None
        rows, weights, centers = (None if array is None else end_to_end(array) for array in batch)
        return open_dataset(
            Source(rows, rows, "memory"), placement, metric, b * k, own_bytes,
            weights=weights, centers=centers, n_problems=b, **options,
        )  # fmt: skip
    except ValueError:  # the problem at fault raises it again, once it runs alone
        return None


def engine_of(stack: Dataset, placement: Placement, problem: int) -> Engine:
    """An engine for one problem of a stack, as a single fit would have it."""
    data = stack.data
    X, weights, zero_rows = (
        None if array is None else share(array, problem, data.n_problems)
        for array in (data.X, data.weights, data.zero_rows)
    )
    if weights is not None and weights[0] == 1:  # they are below 1, unless all are 1
        weights = None
    return placement.engine(replace(data, X=X, weights=weights, zero_rows=zero_rows, n_problems=1))


def end_to_end(array: Array) -> Array:
    with on_device_of(array):
        return namespace(array).reshape(array, (math.prod(array.shape[:2]), *array.shape[2:]))
