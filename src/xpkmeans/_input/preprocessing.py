"""Brings the caller's rows, whole or a block at a time, into the form that engines read."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from .._algorithm.metrics import unit_rows
from .._ops.data import Data
from .._ops.namespace import Array, dtype_name, is_sparse, namespace, to_host, widest_float
from . import scaling, sparse
from .arrays import as_real_array, not_finite
from .source import SINGLE
from .transfer import beside

READ_IN_PLACE = SINGLE | {"float64", "int16", "uint16"}


class Recipe(NamedTuple):
    fetch: Callable[[Array], Array]
    is_single: bool
    is_spherical: bool
    check_finite: bool
    half_scale: float | Array | None = None
    spare_bytes: int | None = None

    def describe(self, model: Array, X: Any, shard: int = 0, first_row: int = 0) -> Data:
        """Unweighted `Data` for X, in the library of `model` and on its device."""
        xp, wide = namespace(model), widest_float(model)
        dtype = xp.float32 if self.is_single else wide
        return Data(
            X, None, xp, compat.device(model), dtype, wide, self.is_spherical, self.spare_bytes,
            shard=shard, first_row=first_row,
        )  # fmt: skip

    def open(self, block: Any, first_row: int = 0) -> Data:
        """The same for rows that are first fetched, and copied only if they must change."""
        if is_sparse(block):
            rows = sparse.fetched(block, self.fetch)
            data = replace(self.describe(rows.data, rows, first_row=first_row), n_stored=rows.nnz)
        else:
            rows = _as_rows(self.fetch(block))
            data = self.describe(rows, rows, first_row=first_row)
        if self.is_spherical:
            return replace(data, X=unit_rows("X", data, self.check_finite))
        if self.half_scale is None:
            return data
        values = data.xp.astype(rows.data if is_sparse(rows) else rows, data.wide, copy=False)
        values = scaling.scale(values, self.half_scale)
        return replace(data, X=sparse.with_values(rows, values) if is_sparse(rows) else values)

    def open_part(self, part: Data, block: Any) -> Data:
        """The rows of a shard, with its weights."""
        block = (
            as_real_array("X", block, part.first_row) if isinstance(block, np.ndarray) else block
        )
        data = self.open(block, part.first_row)
        return data if part.weights is None else replace(data, weights=beside(data, part.weights))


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


def normalise(weights: Array) -> tuple[Array | None, int]:
    """Weights below 1, or None if all are 1, and the power of two that restores them."""
    xp = namespace(weights)
    least, most = to_host(xp.stack((xp.min(weights), xp.max(weights)))).tolist()
    if not (math.isfinite(least) and math.isfinite(most)):
        raise not_finite("sample_weight", to_host(weights))
    if least < 0:
        row = int(to_host(weights).argmin())
        raise ValueError(f"sample_weight is {least} in row {row}; weights must be at least 0")
    if most == 0:
        raise ValueError("sample_weight is zero in every row; give at least one a positive weight")
    if least == most == 1:
        return None, 0
    exponent = math.frexp(most)[1]
    # In two steps, since the whole factor may be out of range.
    return weights * 2.0 ** -(exponent // 2) * 2.0 ** (exponent // 2 - exponent), exponent
