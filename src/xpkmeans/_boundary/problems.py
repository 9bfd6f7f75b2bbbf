"""Independent problems along a leading axis: one at a time, or stacked on one engine."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from .._algorithm.lockstep import share
from .._engines.base import Engine, EngineFactory
from .._engines.sharded.shard import Outline
from .._input import scaling
from .._input.arrays import as_real_array
from .._input.budget import Demand, divide
from .._input.dataset import Prepared, prepare
from .._input.placement import Placement
from .._input.preprocessing import Recipe, normalise
from .._input.source import Source
from .._input.transfer import beside
from .._ops.data import Data
from .._ops.namespace import Array, is_sparse, namespace, on_device_of, to_host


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
        """Stands for all the rows, end to end."""
        b, n, d = self.X.shape
        return Source(Outline((b * n, d)), self.X, "memory")


def as_batch(name: str, value: Any) -> Array:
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
    if 0 in shape:
        missing = ("problems", "rows", "columns")[shape.index(0)]
        raise ValueError(f"{name} has shape {shape}: no {missing}; pass at least one")
    return array


@contextlib.contextmanager
def naming(problem: int) -> Iterator[None]:
    """Errors about the input say which problem they are about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in problem {problem}, {error}") from None


class Stack(NamedTuple):
    ready: Prepared
    weight_exponents: list[int]

    def units(self, problem: int) -> Prepared:
        """The way back to the caller's units for one problem."""
        exponent = self.weight_exponents[problem]
        return replace(self.ready, weight_exponent=exponent) if exponent else self.ready

    def alone(self, make_engine: EngineFactory, problem: int) -> Engine:
        """An engine for one problem, as a single fit would have it."""
        data = self.ready.engine.data
        X, weights = share(data.X, problem, data.n_problems), None
        if data.weights is not None:
            weights = share(data.weights, problem, data.n_problems)
            # Weights are below 1, unless all of the problem's are 1.
            weights = None if weights[0] == 1 else weights
        return make_engine(replace(data, X=X, weights=weights, n_problems=1))


def prepare_stack(
    batch: Batch,
    placement: Placement,
    demand: Demand,
    *,
    is_spherical: bool,
    centers_name: Literal["centers", "init"] = "centers",
    check_finite: bool = True,
) -> Stack | None:
    """None if the problems do not fit in memory together, or one is faulty or must be rescaled."""
    b, outline = batch.X.shape[0], batch.outline()
    exponents = [0] * b

    def make_engine(data: Data) -> Engine:
        weights = None
        if batch.weights is not None:
            weights, exponents[:] = _normalise_each(data, beside(data, batch.weights))
        return placement.make_engine(replace(data, weights=weights, n_problems=b))

    # Putting the rows end to end may copy them.
    demand = demand._replace(own_bytes=demand.own_bytes + outline.nbytes)
    recipe = Recipe(placement.fetch, outline.is_single, is_spherical, check_finite)
    try:
        if divide(outline, placement, recipe, demand).chunk_rows is not None:
            return None
        rows = _end_to_end(batch.X)
        ready = prepare(
            Source(rows, rows, "memory"),
            placement._replace(make_engine=make_engine),
            demand,
            is_spherical=is_spherical,
            centers=None if batch.centers is None else _end_to_end(batch.centers),
            centers_name=centers_name,
            check_finite=check_finite,
        )
    except ValueError:  # the problem at fault raises it again, once it runs alone
        return None
    return Stack(ready, exponents) if is_spherical or _is_in_range(batch, ready) else None


def _end_to_end(array: Array) -> Array:
    with on_device_of(array):
        return namespace(array).reshape(array, (-1, array.shape[2]))


def _normalise_each(data: Data, weights: Array) -> tuple[Array, list[int]]:
    """`normalise` for each row of (b, n) weights. A row's extremes decide its power of two."""
    xp = data.xp
    extremes = to_host(xp.stack((xp.min(weights, axis=1), xp.max(weights, axis=1)), axis=1))
    exponents = [normalise(pair)[1] for pair in extremes]
    # In two steps, since the whole factor may be out of range.
    halves = data.put([[2.0 ** -(e // 2), 2.0 ** (e // 2 - e)] for e in exponents], data.wide)
    return xp.reshape(weights * halves[:, :1] * halves[:, 1:], (-1,)), exponents


def _is_in_range(batch: Batch, ready: Prepared) -> bool:
    """Whether no problem needs scaling. The stack's peak says nothing of its smaller problems."""
    data, xp = ready.engine.data, ready.engine.data.xp
    if isinstance(ready.half_scale, float):
        return False
    sizes = []
    if not scaling.is_safe_dtype(data, batch.X):
        values = xp.reshape(data.X, (data.n_problems, -1))
        low, high = (xp.astype(extreme(values, axis=1), data.wide) for extreme in (xp.min, xp.max))
        sizes.append(xp.maximum(-low, high))
    if batch.centers is not None and not scaling.is_safe_dtype(data, batch.centers):
        sizes.append(xp.max(xp.abs(ready.centers), axis=1))
    if not sizes:
        return True
    with np.errstate(all="ignore"):  # a size may be 0
        is_fine = scaling.half_scale_for(data, xp.concat(sizes)) == 1
    return bool(xp.all(is_fine if ready.half_scale is None else is_fine & (ready.half_scale == 1)))
