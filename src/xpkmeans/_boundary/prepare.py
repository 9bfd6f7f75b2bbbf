"""Builds the engine on rows that are on their device, once their values are checked and scaled."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import array_api_compat as compat
import numpy as np

from .._data import Data
from .._engines.protocol import Engine
from .._namespace import Array, dtype_name, namespace, to_host, widest_float
from . import scaling
from .arrays import not_finite
from .transfer import beside
from .weights import normalise

_SINGLE = {"float32", "float16", "bfloat16", "int8", "uint8", "bool"}
_READ_IN_PLACE = _SINGLE - {"bool"} | {"float64", "int16", "uint16"}


@dataclass(frozen=True, slots=True)
class Prepared:
    """An engine, and the way back from its units to the caller's."""

    engine: Engine
    centers: Array | None
    """The caller's centres, in the engine's units and the dtype `data.wide`."""
    half_scale: float | Array | None = None
    weight_exponent: int = 0

    def restore_centers(self, centers: Array) -> Array:
        """A copy of `centers` in the caller's units."""
        if self.half_scale is None:
            return self.engine.data.xp.asarray(centers, copy=True)
        return scaling.scale(centers, 1 / self.half_scale)

    def restore_costs(self, costs: Array) -> Array:
        data = self.engine.data
        if self.half_scale is not None:
            costs = self.restore_centers(self.restore_centers(costs))
        with np.errstate(over="ignore"):
            return data.xp.astype(costs, data.dtype, copy=False)

    def restore_total(self, total: float) -> float:
        """A weighted sum of squares in the caller's units."""
        exponent = 0 if self.half_scale is None else round(math.log2(self.half_scale))
        try:
            return math.ldexp(total, self.weight_exponent - 4 * exponent)
        except OverflowError:
            return math.inf


def is_single(source: Array) -> bool:
    """Whether centres for `source` are float32."""
    return dtype_name(source.dtype) in _SINGLE or widest_float(source) == namespace(source).float32


def prepare(
    X: Array,
    make_engine: Callable[[Data], Engine],
    single: bool,
    *,
    weights: Array | None = None,
    centers: Array | None = None,
    centers_name: Literal["centers", "init"] = "centers",
    check_finite: bool = True,
) -> Prepared:
    """With `check_finite=False`, nothing is read from a device."""
    xp, wide = namespace(X), widest_float(X)
    data = Data(_as_rows(X), None, xp, compat.device(X), xp.float32 if single else wide, wide)
    weight_exponent = 0
    if weights is not None:
        weights, weight_exponent = normalise(data, weights)
        data = replace(data, weights=weights)
    engine = make_engine(data)

    # X as it came: wide integers have become float64 since, but their squares are safe.
    are_rows_safe = scaling.is_safe_dtype(data, X)
    is_all_safe = are_rows_safe and (centers is None or scaling.is_safe_dtype(data, centers))
    centers = None if centers is None else beside(data, centers)
    if is_all_safe and not check_finite:
        return Prepared(engine, centers)

    peak, farthest = _magnitudes(engine, centers, centers_name, check_finite)
    half_scale = scaling.half_scale_for(data, peak)
    if half_scale is not None and not are_rows_safe:
        del engine  # it may hold a copy of the rows
        rows = scaling.scale(xp.astype(data.X, wide, copy=False), half_scale)
        engine = make_engine(replace(data, X=rows))
    if centers is not None:
        edge = scaling.edge(data)
        if centers_name == "init":  # an empty cluster keeps its start, in the dtype of centres
            edge = min(edge, float(xp.finfo(data.dtype).max))
        if half_scale is not None:
            centers = scaling.scale(centers, half_scale)
        if half_scale is not None or farthest > edge:
            # Not `clip`: array-api-compat's reads from the device.
            centers = xp.where(centers > edge, edge, xp.where(centers < -edge, -edge, centers))
    return Prepared(engine, centers, half_scale, weight_exponent)


def _as_rows(X: Array) -> Array:
    """X in a dtype and an order that engines read. It is copied only if it is in another."""
    xp, name = namespace(X), dtype_name(X.dtype)
    if name == "bool":
        X = X.view(xp.uint8) if isinstance(X.dtype, np.dtype) else xp.astype(X, xp.uint8)
    dtype = X.dtype if name == "bool" or name in _READ_IN_PLACE else widest_float(X)
    if xp is np:
        X = np.ascontiguousarray(X, dtype)
        return X if X.flags.aligned else X.copy()
    if compat.is_cupy_array(X):
        return xp.ascontiguousarray(X, dtype)
    return xp.astype(X, dtype, copy=False)


def _magnitudes(
    engine: Engine, centers: Array | None, centers_name: str, check_finite: bool
) -> tuple[float | Array, float | Array]:
    """The magnitude that sets the scale, and the centres' largest. They take at most one read."""
    data, xp = engine.data, engine.data.xp
    peak = farthest = decisive = engine.peak()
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
        raise not_finite("X", data.X)
    if check_finite and not math.isfinite(farthest):
        raise not_finite(centers_name, centers)
    return decisive, farthest
