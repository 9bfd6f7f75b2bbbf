"""Brings the caller's rows, whole or a block at a time, and weights to the form engines read."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from .._ops import csr
from .._ops.data import EUCLIDEAN, Data, Metric
from .._ops.namespace import Array, dtype_name, is_sparse, namespace, to_host, widest_float
from .._ops.scaling import Scale
from . import sparse
from .arrays import as_real_array, not_finite
from .source import SINGLE
from .transfer import to_device

READ_IN_PLACE = SINGLE | {"float64", "int16", "uint16"}


class Preprocessing(NamedTuple):
    """What is done to each block of rows. Dask sends it to its workers."""

    fetch: Callable[[Array], Array]
    """Brings a dense array to the engine's device."""
    is_single: bool = False
    """Whether centres are float32."""
    metric: Metric = EUCLIDEAN
    scale: Scale | None = None
    spare_bytes: int | None = None
    sum_bytes: int = 0
    """What the budget allows the exact sums for each value of the centres."""

    @property
    def keeps_values(self) -> bool:
        """Whether the engine sees the caller's own values."""
        return self.metric == EUCLIDEAN and self.scale is None

    def describe(self, model: Array, X: Any, shard: int = 0, first_row: int = 0) -> Data:
        """Unweighted `Data` for X as it is, in the library of `model` and on its device."""
        xp, wide = namespace(model), widest_float(model)
        dtype = xp.float32 if self.is_single else wide
        return Data(
            X, None, xp, compat.device(model), dtype, wide, self.metric, self.spare_bytes,
            shard=shard, first_row=first_row,
        )  # fmt: skip

    def apply(self, block: Any, first_row: int = 0) -> Data:
        """Unweighted `Data` for a block, which is fetched, and copied only if it must change."""
        if is_sparse(block):
            rows = sparse.fetched(block, self.fetch)
            data = replace(self.describe(rows.data, rows, first_row=first_row), n_stored=rows.nnz)
        else:
            rows = _as_rows(self.fetch(block))
            data = self.describe(rows, rows, first_row=first_row)
        if self.scale is None:
            return self.metric.prepare(data)
        values = data.xp.astype(rows.data if is_sparse(rows) else rows, data.wide, copy=False)
        values = self.scale.apply(values)
        return replace(data, X=csr.with_values(rows, values) if is_sparse(rows) else values)

    def apply_to_shard(self, part: Data, block: Any) -> Data:
        """`Data` for the block of a shard, with the weights of its `part`."""
        if isinstance(block, np.ndarray):
            block = as_real_array("X", block, part.first_row)
        data = self.apply(block, part.first_row)
        if part.weights is None:
            return data
        return replace(data, weights=to_device(data, part.weights))


def _as_rows(X: Array) -> Array:
    """X in a dtype and an order that engines read. It is copied only if it is in another."""
    xp, name = namespace(X), dtype_name(X.dtype)
    if name == "bool":
        X = X.view(xp.uint8) if isinstance(X.dtype, np.dtype) else xp.astype(X, xp.uint8)
    dtype = X.dtype if name in READ_IN_PLACE else widest_float(X)
    if xp is np:
        X = np.ascontiguousarray(X, dtype)
        return X if X.flags.aligned else X.copy()
    if compat.is_cupy_array(X):
        return xp.ascontiguousarray(X, dtype)
    return xp.astype(X, dtype, copy=False)


class NoWeightError(ValueError):
    """No row has any effect on the centres."""

    inertia = 0.0
    """What the rows cost all the same."""


class WeightScale(NamedTuple):
    exponents: list[int]
    """For each stacked problem, the power of two that restores its weights."""
    bits: int = 0
    """The most by which the binary exponents of one problem's positive weights differ."""


def normalise_weights(weights: Array, n_problems: int) -> tuple[Array | None, WeightScale]:
    """Checked weights whose sums cannot overflow: each problem's are below 1, or are all 1.

    They are None if all are 1.
    """
    xp, b = namespace(weights), n_problems
    # CuPy gives each result of a partial reduction one block of threads, even the only result.
    table, axis = (weights, None) if b == 1 else (xp.reshape(weights, (b, -1)), 1)
    positive = xp.where(table > 0, table, math.inf)
    extremes = xp.min(table, axis=axis), xp.max(table, axis=axis), xp.min(positive, axis=axis)
    leasts, mosts, lightest = to_host(xp.stack(extremes)).reshape(3, b)
    if not np.isfinite((leasts, mosts)).all():
        raise not_finite("sample_weight", to_host(weights))
    if (least := leasts.min()) < 0:
        row = int(to_host(weights).argmin())
        raise ValueError(f"sample_weight is {least} in row {row}; weights must be at least 0")
    if not mosts.all():
        raise NoWeightError(
            "sample_weight is zero in every row; give at least one a positive weight"
        )
    are_ones, tops = (leasts == 1) & (mosts == 1), np.frexp(mosts)[1]
    exponents = np.where(are_ones, 0, tops).tolist()
    scale = WeightScale(exponents, int((tops - np.frexp(lightest)[1]).max()))
    if are_ones.all():
        return None, scale
    # In two steps, since the whole factor may be out of range.
    halves = [(2.0 ** -(e // 2), 2.0 ** (e // 2 - e)) for e in exponents]
    if b == 1:
        return weights * halves[0][0] * halves[0][1], scale
    factors = xp.asarray(halves, dtype=weights.dtype, device=compat.device(weights))
    return xp.reshape(table * factors[:, :1] * factors[:, 1:], (-1,)), scale
