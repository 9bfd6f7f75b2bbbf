"""Builds the engine, once the values of the rows and centres are checked and scaled."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .._algorithm.metrics import unit_rows
from .._engines.base import Engine
from .._ops.data import Data, PerRow
from .._ops.namespace import Array, to_host
from . import scaling
from .arrays import not_finite
from .budget import Demand
from .loading import hold
from .placement import Placement
from .preprocessing import Recipe
from .source import Source
from .transfer import beside, like


@dataclass(frozen=True, slots=True)
class Prepared:
    """An engine, and the way back from its units to the caller's."""

    X: Source
    engine: Engine
    centers: Array | None
    """The caller's centres, in the engine's units and the dtype `data.wide`."""
    half_scale: float | Array | None = None
    weight_exponent: int = 0

    def export_centers(self, centers: Array) -> Array:
        """A copy in the caller's units, library and device."""
        if self.half_scale is None:
            return like(self.engine.data.xp.asarray(centers, copy=True), self.X.model)
        return like(scaling.scale(centers, 1 / self.half_scale), self.X.model)

    def export_rows(self, values: PerRow) -> Array:
        joined = self.engine.data.join(values)
        return joined if self.X.kind == "dask" else like(joined, self.X.model)

    def export_costs(self, costs: PerRow) -> Array:
        return self.export_rows(self.engine.data.map(_restore_costs, costs, self.half_scale))

    def restore_total(self, total: float) -> float:
        """A weighted sum of costs in the caller's units."""
        exponent = 0 if self.half_scale is None else round(math.log2(self.half_scale))
        try:
            power = self.weight_exponent - 4 * exponent - self.engine.data.is_spherical
            return math.ldexp(total, power)
        except OverflowError:
            return math.inf


def _restore_costs(part: Data, costs: Array, half_scale: float | Array | None) -> Array:
    if part.is_spherical:
        costs = costs / 2  # |x - c|^2 = 2 (1 - cosine)
    if half_scale is not None:
        costs = scaling.scale(scaling.scale(costs, 1 / half_scale), 1 / half_scale)
    with np.errstate(over="ignore"):
        return part.xp.astype(costs, part.dtype, copy=False)


def prepare(
    X: Source,
    placement: Placement,
    demand: Demand,
    *,
    is_spherical: bool = False,
    weights: Array | None = None,
    centers: Array | None = None,
    centers_name: Literal["centers", "init"] = "centers",
    check_finite: bool = True,
) -> Prepared:
    """With `check_finite=False`, nothing is read from a device."""
    recipe = Recipe(placement.fetch, X.is_single, is_spherical, check_finite)
    engine, weight_exponent = hold(X, placement, recipe, weights, demand)
    data, xp = engine.data, engine.data.xp

    # X as it came: wide integers have become float64 since, but their squares are safe.
    are_rows_safe = scaling.is_safe_dtype(data, X.model)
    is_all_safe = are_rows_safe and (centers is None or scaling.is_safe_dtype(data, centers))
    centers = None if centers is None else beside(data, centers)
    if is_spherical and centers is not None:
        centers = _unit_centers(data, centers, centers_name, check_finite)
    if is_spherical or (is_all_safe and not check_finite):
        return Prepared(X, engine, centers, None, weight_exponent)

    peak, farthest = _magnitudes(X, engine, centers, centers_name, check_finite)
    half_scale = scaling.half_scale_for(data, peak)
    edge = scaling.edge(data)
    if centers_name == "init":  # an empty cluster keeps its start, in the dtype of centres
        edge = min(edge, float(xp.finfo(data.dtype).max))
    if half_scale is not None and not are_rows_safe:
        del engine, data  # they may hold a copy of the rows
        engine, _ = hold(X, placement, recipe._replace(half_scale=half_scale), weights, demand)
    if centers is not None:
        if half_scale is not None:
            centers = scaling.scale(centers, half_scale)
        if half_scale is not None or farthest > edge:
            # Not `clip`: array-api-compat's reads from the device.
            centers = xp.where(centers > edge, edge, xp.where(centers < -edge, -edge, centers))
    return Prepared(X, engine, centers, half_scale, weight_exponent)


def _unit_centers(data: Data, centers: Array, name: str, check: bool) -> Array:
    """In the dtype of the rows, so that a row and a centre in one direction are equal."""
    unit = unit_rows(name, replace(data.subset(centers), spare_bytes=data.spare_bytes), check)
    return data.xp.astype(unit, data.wide, copy=False)


def _magnitudes(
    X: Source, engine: Engine, centers: Array | None, centers_name: str, check_finite: bool
) -> tuple[float | Array, float | Array]:
    """The magnitude that sets the scale, and the centres' largest. They take at most one read."""
    xp = engine.data.xp
    peak = farthest = decisive = engine.max_abs()
    if centers is not None:
        sizes = xp.abs(centers)
        farthest = xp.max(sizes)
        # A fit leaves its starts behind, and a centre far beyond the nearest wins no label.
        if centers_name != "init":
            decisive = xp.maximum(peak, xp.min(xp.max(sizes, axis=1)))
    if xp is np:
        peak, farthest, decisive = float(peak), float(farthest), float(decisive)
    elif check_finite:
        peak, farthest, decisive = to_host(xp.stack((peak, farthest, decisive))).tolist()
    if check_finite and not math.isfinite(peak):
        raise X.not_finite()
    if check_finite and not math.isfinite(farthest):
        raise not_finite(centers_name, centers)
    return decisive, farthest
