"""Keeps the centres of spherical k-means at unit length."""

import array_api_compat as compat
import numpy as np

from .._input import sparse
from .._input.arrays import not_finite
from .._ops import csr
from .._ops.data import Data
from .._ops.formulas import UNIT_ROUNDINGS, direction
from .._ops.namespace import Array, chunks, dtype_name, is_sparse, power_of_two, to_host


def onto_sphere(data: Data, points: Array, fallback: Array) -> Array:
    """The points' directions, or `fallback` where they have none."""
    xp = data.xp
    points, fallback = (xp.astype(each, data.wide, copy=False) for each in (points, fallback))
    lengths = xp.sqrt(xp.sum(points * points, axis=1, keepdims=True))
    return direction(xp.where, points, lengths, fallback, data.epsilons)


# Values at a time: cache-sized on the host, enough to fill a GPU elsewhere.
_HOST_CHUNK = 1 << 15
_DEVICE_CHUNK = 1 << 23


def unit_rows(name: str, data: Data, check: bool) -> Array:
    """The directions of `data.X`, rounded once to the dtype of centres."""
    X, xp, (n, d) = data.X, data.xp, data.X.shape
    size = _HOST_CHUNK if xp is np else _DEVICE_CHUNK
    if data.spare_bytes is not None:
        size = min(size, max(data.spare_bytes // 32, _HOST_CHUNK))
    with np.errstate(all="ignore"):  # rows without a direction are reported below
        if is_sparse(X):
            rows, lengths = _unit_sparse(data, csr.runs(csr.lengths(X) + 1, size))
        else:
            rows, lengths = _unit_dense(data, list(chunks(n, size // d)))
    if check:
        least, most = to_host(xp.stack((xp.min(lengths), xp.max(lengths)))).tolist()
        if not most < np.inf:
            raise (sparse.not_finite if is_sparse(X) else not_finite)(name, X, data.first_row)
        if least == 0:
            raise ValueError(
                f"{name} is zero in row {data.first_row + int(xp.argmin(lengths))}, which so has "
                "no direction; drop such rows, or use metric='euclidean'"
            )
    return rows


def _unit_dense(data: Data, parts: list[slice]) -> tuple[Array, Array]:
    """The rows, and for each a number that is 0 or not finite where its length is."""
    xp, X = data.xp, data.X
    is_writeable = not compat.is_jax_array(X)
    rows: Array = xp.empty(X.shape, dtype=data.dtype, device=data.device) if is_writeable else []
    lengths = []
    for part in parts:
        block = xp.astype(X[part, :], data.wide)
        peaks = None
        if _may_overflow(data):
            peaks = power_of_two(xp.max(xp.abs(block), axis=1, keepdims=True))
            block /= peaks
        lengths.append(xp.sqrt(xp.sum(block * block, axis=1, keepdims=True)))
        block /= _divisors(data, lengths[-1], peaks)
        if is_writeable:
            rows[part, :] = xp.astype(block, data.dtype, copy=False)
        else:
            rows.append(xp.astype(block, data.dtype, copy=False))
    return rows if is_writeable else xp.concat(rows), xp.concat(lengths)


def _unit_sparse(data: Data, parts: list[slice]) -> tuple[Array, Array]:
    xp, X = data.xp, data.X
    units, lengths, start = xp.empty(X.nnz, dtype=data.dtype), [], 0
    for part in parts:
        rows, _, values = csr.entries(X[part])
        count, peaks = part.stop - part.start, None
        if _may_overflow(data):
            peaks = xp.zeros(count)
            # On the bits, since CuPy's atomic maximum of float64 rounds to float32.
            xp.maximum.at(peaks.view(xp.uint64), rows, xp.abs(values).view(xp.uint64))
            peaks = power_of_two(peaks)
            values = values / peaks[rows]
        lengths.append(xp.sqrt(csr.sum_by(rows, values * values, count)))
        units[start : start + values.size] = values / _divisors(data, lengths[-1], peaks)[rows]
        start += values.size
    return csr.with_values(X, units), xp.concat(lengths)


def _may_overflow(data: Data) -> bool:
    """Whether squares may be out of range, so that rows must be scaled first."""
    return data.wide != data.xp.float64 or dtype_name(data.X.dtype) == "float64"


def _divisors(data: Data, lengths: Array, peaks: Array | None) -> Array:
    """The lengths, but rows of unit length stay as they are: fitted centres keep their bits."""
    xp, rounding = data.xp, UNIT_ROUNDINGS * data.epsilons[1]
    scale = 1.0 if peaks is None else peaks
    return xp.where(xp.abs(lengths * scale - 1) <= rounding, 1 / scale, lengths)
