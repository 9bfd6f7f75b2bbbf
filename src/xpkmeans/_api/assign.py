"""One assignment, from checked arguments to the caller's labels and costs."""

from collections.abc import Callable

import numpy as np

from .._algorithm.footprint import assign_bytes
from .._engines.portable.tiny import TinyEngine
from .._input import scaling
from .._input.budget import Demand
from .._input.dataset import Prepared, prepare
from .._input.loading import hold
from .._input.placement import Placement
from .._input.preprocessing import Recipe
from .._input.source import Source
from .._input.transfer import like
from .._ops.data import Data
from .._ops.namespace import Array, squared_lengths, to_host
from .._ops.per_row import total

# So few rows are compared with every centre sooner than a filter is set up.
_FEW_ROWS = 8
# Rows up to this length are checked sooner by a pass of their own than by their costs.
_SHORT_ROW = 32


def assign_on(
    placement: Placement,
    *,
    X: Source,
    centers: Array,
    is_spherical: bool,
    memory_limit: int | None,
    check_finite: bool,
) -> tuple[Array, Array]:
    k, (n, d) = centers.shape[0], X.shape
    demand = Demand(k, assign_bytes(n, d, k), memory_limit)
    if placement.name == "cpu" and placement.fetch is to_host and not is_spherical:
        is_few = n <= _FEW_ROWS and X.kind == "memory" and not X.is_sparse and not memory_limit
        with np.errstate(all="ignore"):
            found = (
                _assign_few(placement, X, to_host(centers))
                if is_few
                else _assign_unchecked(placement, X, centers, demand)
            )
        if found:
            return found
    with np.errstate(all=None if check_finite else "ignore"):
        ready = prepare(
            X,
            placement,
            demand,
            is_spherical=is_spherical,
            centers=centers,
            check_finite=check_finite,
        )
        labels, costs = ready.engine.assign(ready.centers)
        return ready.export_rows(labels), ready.export_costs(costs)


def labels_on(
    placement: Placement, *, X: Source, centers: Array, is_spherical: bool, memory_limit: int | None
) -> Array:
    k, (n, d) = centers.shape[0], X.shape
    if n <= _FEW_ROWS or d > _SHORT_ROW or X.kind != "memory":
        options = {"is_spherical": is_spherical, "check_finite": True}
        return assign_on(placement, X=X, centers=centers, memory_limit=memory_limit, **options)[0]
    demand = Demand(k, assign_bytes(n, d, k), memory_limit)
    ready = prepare(X, placement, demand, is_spherical=is_spherical, centers=centers)
    return ready.export_rows(ready.engine.nearest(ready.centers))


def inertia_on(
    placement: Placement,
    *,
    X: Source,
    centers: Array,
    weights: Array | None,
    is_spherical: bool,
    memory_limit: int | None,
) -> float:
    k = centers.shape[0]
    demand = Demand(k, assign_bytes(*X.shape, k, weights is not None), memory_limit)
    ready = prepare(
        X, placement, demand, is_spherical=is_spherical, weights=weights, centers=centers
    )
    costs = ready.engine.assign(ready.centers)[1]
    return ready.restore_total(float(total(ready.engine.data, costs)))


def _assign_few(placement: Placement, X: Source, centers: Array) -> tuple[Array, Array] | None:
    """From all the costs, which also show whether the values were finite and in range."""
    rows = to_host(X.rows).astype(np.float64)
    if placement.make_engine is TinyEngine:
        gaps = np.empty((len(rows), *centers.shape))
        gaps[...] = centers  # NumPy is slow to subtract across dtypes
        gaps -= rows[:, None]
        table = squared_lengths(gaps)
    else:  # with the roles swapped, the engine reads the centres as they are
        engine = placement.make_engine(Recipe(to_host, False, False, False).open(centers))
        first = np.zeros(len(centers), np.int32)
        table = np.array([engine.costs(row[None], first) for row in rows])
    costs = table.min(axis=1)
    if not _is_in_range(X, max(costs.tolist()), table.max(), lambda: np.abs(rows).max()):
        return None
    labels = table.argmin(axis=1).astype(np.int32)
    return like(labels, X.model), like(costs.astype(np.float32) if X.is_single else costs, X.model)


def _assign_unchecked(
    placement: Placement, X: Source, centers: Array, demand: Demand
) -> tuple[Array, Array] | None:
    """Spares the pass that checks X: the costs show whether its values were finite and in range."""
    centers = np.ascontiguousarray(to_host(centers), np.float64)
    sizes = np.abs(centers).max(axis=1)
    if not sizes.max() <= scaling.fine_range(X.shape)[1]:
        return None
    engine, _ = hold(X, placement, Recipe(placement.fetch, X.is_single, False, False), None, demand)
    labels, costs = engine.assign(centers)
    highest = engine.data.gather(_highest, costs)[0].max()
    if not _is_in_range(X, highest, highest, sizes.min):
        return None
    ready = Prepared(X, engine, centers)
    return ready.export_rows(labels), ready.export_costs(costs)


def _is_in_range(X: Source, cost: float, largest: float, size: Callable[[], float]) -> bool:
    """Whether no square can have overflowed or vanished.

    `cost` is the highest of a row, and `largest` the highest that was computed. `size` is one that
    a row, or every centre, reaches. So does one of them if the cost is high enough.
    """
    least, most = scaling.fine_range(X.shape)
    return bool((cost >= 4 * X.shape[1] * least**2 or size() >= least) and largest <= most**2)


def _highest(part: Data, costs: Array) -> tuple[Array]:
    return (costs.max(keepdims=True),)
