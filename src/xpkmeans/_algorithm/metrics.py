"""The metrics that `metric=` names."""

from dataclasses import replace

import array_api_compat as compat
import numpy as np

from .._ops import csr
from .._ops.data import EUCLIDEAN, Data, Metric, PerRow
from .._ops.formulas import UNIT_ROUNDINGS, direction
from .._ops.namespace import Array, Namespace, chunks, is_sparse, ordered_sum, power_of_two
from .._ops.scaling import is_safe_dtype

# Values at a time: cache-sized on the host, enough to fill a GPU elsewhere.
_HOST_CHUNK = 1 << 15
_DEVICE_CHUNK = 1 << 23

ZERO_ROW_COST = 1.0
"""A row of zeros has a cosine of 0 with every centre."""


class Cosine(Metric):
    """Spherical k-means (Dhillon and Modha, 2001): at unit length, |x - c|^2 = 2 (1 - cosine)."""

    name = "cosine"
    has_unit_length = True
    cost_per_square = 0.5

    def prepare(self, data: Data) -> Data:
        """The rows' directions, rounded once to the dtype of centres.

        A row of zeros is marked in `zero_rows`, and points along the first axis, so that it does
        not tie with every centre. A row that is not finite stays so.
        """
        X, (n, d) = data.X, data.X.shape
        size = _HOST_CHUNK if data.xp is np else _DEVICE_CHUNK
        if data.spare_bytes is not None:
            size = min(size, max(data.spare_bytes // 32, _HOST_CHUNK))
        with np.errstate(all="ignore"):
            if is_sparse(X):
                rows, is_zero = _unit_sparse(data, csr.runs(csr.lengths(X) + 1, size))
            else:
                rows, is_zero = _unit_dense(data, list(chunks(n, size // d)))
        has_none = data.xp is np and not is_zero.any()  # a device is not made to wait for this
        return replace(data, X=rows, zero_rows=None if has_none else is_zero)

    def project(self, data: Data, points: Array, fallback: Array) -> Array:
        xp = data.xp
        points, fallback = (xp.astype(each, data.wide, copy=False) for each in (points, fallback))
        lengths = xp.sqrt(ordered_sum(points * points))[:, None]
        return direction(xp.where, points, lengths, fallback, data.epsilons)

    def distances(self, xp: Namespace, squares: Array) -> Array:
        return squares * self.cost_per_square


METRICS = {metric.name: metric for metric in (EUCLIDEAN, Cosine())}


def fill_zero_rows(data: Data, values: PerRow, fill: float) -> PerRow:
    """Labels, costs or distances, with `fill` for the rows that have no direction."""
    return values if data.zero_rows is None else data.map(_fill, values, data.zero_rows, fill)


def _fill(part: Data, values: Array, is_zero: Array, fill: float) -> Array:
    return part.xp.where(is_zero if values.ndim == 1 else is_zero[:, None], fill, values)


def _unit_dense(data: Data, parts: list[slice]) -> tuple[Array, Array]:
    xp, X = data.xp, data.X
    is_writeable = not compat.is_jax_array(X)
    rows: Array = xp.empty(X.shape, dtype=data.dtype, device=data.device) if is_writeable else []
    first_axis, are_zero = xp.astype(data.arange(X.shape[1]) == 0, data.dtype), []
    for part in parts:
        block, units = xp.astype(X[part, :], data.wide), 1.0
        if not is_safe_dtype(data, X):
            units = power_of_two(xp.max(xp.abs(block), axis=1, keepdims=True))
            block /= units
        lengths = xp.sqrt(ordered_sum(block * block))[:, None]
        block /= _divisors(data, lengths, units)
        block, is_zero = xp.astype(block, data.dtype, copy=False), lengths == 0
        if xp is not np or is_zero.any():
            block = xp.where(is_zero, first_axis, block)
        are_zero.append(is_zero[:, 0])
        if is_writeable:
            rows[part, :] = block
        else:
            rows.append(block)
    return rows if is_writeable else xp.concat(rows), xp.concat(are_zero)


def _unit_sparse(data: Data, parts: list[slice]) -> tuple[Array, Array]:
    xp, X = data.xp, data.X
    stored, are_zero, start = xp.empty(X.nnz, dtype=data.dtype), [], 0
    for part in parts:
        rows, _, values = csr.entries(X[part])
        count, units = part.stop - part.start, 1.0
        if not is_safe_dtype(data, X):
            peaks = xp.zeros(count)
            # On the bits, since CuPy's atomic maximum of float64 rounds to float32.
            xp.maximum.at(peaks.view(xp.uint64), rows, xp.abs(values).view(xp.uint64))
            units = power_of_two(peaks)
            values = values / xp.take(units, rows)
        lengths = xp.sqrt(csr.sum_by(rows, values * values, count))
        are_zero.append(lengths == 0)
        divisors = xp.where(are_zero[-1], 1.0, _divisors(data, lengths, units))
        stored[start : start + values.size] = values / divisors[rows]
        start += values.size
    unit, is_zero = csr.with_values(X, stored), xp.concat(are_zero)
    if count := int(xp.count_nonzero(is_zero)):
        starts = xp.cumulative_sum(is_zero, dtype=X.indptr.dtype, include_initial=True)
        ones, columns = xp.ones(count, dtype=data.dtype), xp.zeros(count, dtype=X.indices.dtype)
        unit = unit + csr.build(ones, columns, starts, X.shape)
    return unit, is_zero


def _divisors(data: Data, lengths: Array, units: Array | float) -> Array:
    """The lengths, but rows of unit length stay as they are: fitted centres keep their bits.

    The rows have been divided by `units`, so that their squares are in range.
    """
    xp, rounding = data.xp, UNIT_ROUNDINGS * data.epsilons[1]
    return xp.where(xp.abs(lengths * units - 1) <= rounding, 1 / units, lengths)
