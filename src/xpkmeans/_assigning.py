"""One assignment, from checked arguments to the caller's labels and costs."""

import numpy as np

from ._algorithm.footprint import assign_bytes
from ._algorithm.per_row import total
from ._boundary import scaling
from ._boundary.budget import Demand
from ._boundary.holding import hold
from ._boundary.placement import Site
from ._boundary.prepare import Prepared, prepare
from ._boundary.recipe import Recipe
from ._boundary.source import Source
from ._data import Data
from ._namespace import Array, to_host


def assign_on(
    site: Site,
    *,
    X: Source,
    centers: Array,
    is_spherical: bool,
    memory_limit: int | None,
    check_finite: bool,
) -> tuple[Array, Array]:
    k = centers.shape[0]
    demand = Demand(k, assign_bytes(*X.shape, k), memory_limit)
    if site.name == "cpu" and site.fetch is to_host and not is_spherical:
        with np.errstate(all="ignore"):
            if found := _assign_unchecked(site, X, centers, demand):
                return found
    with np.errstate(all=None if check_finite else "ignore"):
        ready = prepare(
            X, site, demand, is_spherical=is_spherical, centers=centers, check_finite=check_finite
        )
        labels, costs = ready.engine.assign(ready.centers)
        return ready.export_rows(labels), ready.export_costs(costs)


def inertia_on(
    site: Site,
    *,
    X: Source,
    centers: Array,
    weights: Array | None,
    is_spherical: bool,
    memory_limit: int | None,
) -> float:
    k, weight_bytes = centers.shape[0], 0 if weights is None else 24 * X.shape[0]
    demand = Demand(k, assign_bytes(*X.shape, k) + weight_bytes, memory_limit)
    ready = prepare(X, site, demand, is_spherical=is_spherical, weights=weights, centers=centers)
    costs = ready.engine.assign(ready.centers)[1]
    return ready.restore_total(float(total(ready.engine.data, costs)))


def _assign_unchecked(
    site: Site, X: Source, centers: Array, demand: Demand
) -> tuple[Array, Array] | None:
    """Spares the pass that checks X: the costs show whether its values were finite and in range."""
    centers = np.ascontiguousarray(to_host(centers), np.float64)
    least, most = scaling.fine_range(X.shape, 1023)
    sizes = np.abs(centers).max(axis=1)
    if not sizes.max() <= most:
        return None
    engine, _ = hold(X, site, Recipe(site.fetch, X.is_single, False, False), None, demand)
    labels, costs = engine.assign(centers)
    highest = engine.data.gather(_highest, costs)[0].max()
    # Beyond this cost, either a row or every centre is too large for its square to underflow.
    is_large = highest >= 4 * X.shape[1] * least**2 or sizes.min() >= least
    if not (is_large and highest <= most**2):
        return None
    ready = Prepared(X, engine, centers)
    return ready.export_rows(labels), ready.export_costs(costs)


def _highest(part: Data, costs: Array) -> tuple[Array]:
    return (costs.max(keepdims=True),)
