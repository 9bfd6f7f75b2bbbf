"""Labels, costs and distances for given centres. No row's result depends on another row.

Rows are neither checked nor scaled beforehand. The costs show which rows were not finite, or had
squares that overflow or vanish, and only those are measured again, each at a scale of its own.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from .._engines.base import Engine
from .._ops.data import Data, PerRow
from .._ops.grouping import with_entries
from .._ops.namespace import (
    Array,
    chunks,
    namespace,
    ordered_sum,
    power_of_two,
    read_scalars,
    to_host,
)
from .._ops.per_row import item
from .._ops.scaling import clamp, is_safe_dtype, least_positive, least_row_size, safe_range
from .._ops.scatter import clusters_of
from .metrics import ZERO_ROW_COST, fill_zero_rows

# Differences that are measured at a time, unless one row has more.
_DIFFERENCES = 1 << 15
# A sum of squares below this may have lost bits to underflow.
_LEAST_SQUARE = 2.0**-960


class NotFiniteError(ValueError):
    """A row or a centre holds NaN or infinity. Whoever has the caller's arrays can say which."""


def assign(
    engine: Engine, centers: Array, check_finite: bool, are_centers_safe: bool
) -> tuple[PerRow, PerRow]:
    """Each row's nearest centre, and the metric's cost in the dtype of centres.

    `are_centers_safe` says that their dtype has kept them within the safe range.
    """
    both = engine.map_shards(_assign_shard, centers, check_finite, are_centers_safe)
    return engine.data.map(item, both, 0), engine.data.map(item, both, 1)


def nearest(engine: Engine, centers: Array) -> PerRow:
    """The labels alone, where a pass that checks the rows takes less time than their costs."""
    return engine.map_shards(_label_shard, centers)


def several_nearest(engine: Engine, centers: Array, count: int) -> tuple[PerRow, PerRow]:
    """(n, count): each row's nearest centres in order, and the metric's costs."""
    both = engine.map_shards(_rank_shard, centers, count)
    return engine.data.map(item, both, 0), engine.data.map(item, both, 1)


def distances(engine: Engine, centers: Array) -> PerRow:
    """(n, k): the metric's distances, in the dtype of centres."""
    return engine.map_shards(_measure_shard, centers)


@np.errstate(all="ignore")
def _assign_shard(
    engine: Engine, centers: Array, check_finite: bool, are_centers_safe: bool
) -> tuple[Array, Array]:
    data = engine.data
    is_safe = data.metric.has_unit_length or (are_centers_safe and is_safe_dtype(data, data.X))
    must_not_wait = engine.is_asynchronous and not check_finite
    if must_not_wait and is_safe:
        labels, squares = engine.assign(centers)
    elif must_not_wait and data.n_problems == 1 and data.spare_bytes is None:
        labels, squares = _assign_at_scale_of_centers(engine, centers)
    else:
        labels, squares = _assign_and_recheck(engine, centers, check_finite, are_centers_safe)
    return fill_zero_rows(data, labels, 0), as_costs(data, squares)


def as_costs(part: Data, squares: Array) -> Array:
    """The metric's costs for one shard's squared distances, in the dtype of centres."""
    if part.metric.cost_per_square != 1:
        squares = squares * part.metric.cost_per_square
    return fill_zero_rows(part, part.xp.astype(squares, part.dtype, copy=False), ZERO_ROW_COST)


def _assign_and_recheck(
    engine: Engine, centers: Array, check_finite: bool, are_centers_safe: bool
) -> tuple[Array, Array]:
    data, xp, safe = engine.data, engine.data.xp, safe_range(engine.data)
    sizes = xp.abs(centers)
    largest = xp.max(sizes)
    is_near = xp is np and largest <= safe.most  # a device is not made to wait for this
    labels, squares = engine.assign(centers if is_near else clamp(centers, safe.edge))
    has_no_tiny_cost = xp is np and not are_centers_safe and squares.min() >= safe.least_square
    least = xp.ones_like(largest) if are_centers_safe or has_no_tiny_cost else least_positive(sizes)
    largest, least, highest = read_scalars(largest, least, xp.max(squares))
    # Two centres can be too close to tell apart only if one has so tiny a coordinate.
    has_tiny_center = least < math.sqrt(safe.least_square) * 2.0 ** (safe.digits + 2)
    if largest <= safe.most and highest <= safe.most**2 and not has_tiny_center:
        return labels, squares
    if check_finite and not math.isfinite(largest):
        raise NotFiniteError

    was_clamped = xp.max(sizes, axis=1) > safe.most
    is_doubtful = xp.take(was_clamped, clusters_of(data, labels, centers.shape[0]))
    is_doubtful |= ~(squares <= safe.most**2) | (squares < safe.least_square * has_tiny_center)
    (rows,) = xp.nonzero(is_doubtful)
    if not rows.shape[0]:
        return labels, squares
    found = [_nearest_of(gaps, factor) for gaps, factor in _gaps(data, rows, centers, check_finite)]
    return tuple(
        with_entries(old, rows, _join(data, parts, old.dtype))
        for parts, old in zip(zip(*found, strict=True), (labels, squares), strict=True)
    )


def _assign_at_scale_of_centers(engine: Engine, centers: Array) -> tuple[Array, Array]:
    """Without a read. A row whose squares overflow at that scale gets any label."""
    data, xp, safe = engine.data, engine.data.xp, safe_range(engine.data)
    sizes, are_rows_safe = xp.max(xp.abs(centers), axis=1), is_safe_dtype(data, data.X)
    least, largest = xp.min(sizes), xp.max(sizes)
    # The factor may be out of range, so its square root is applied twice.
    root = xp.where(least > safe.most, 2.0 ** (safe.top // 4) / xp.sqrt(least), 2.0)
    if not are_rows_safe:
        root = xp.where((largest > 0) & (largest < safe.least), 1 / xp.sqrt(largest), root)
    root = power_of_two(root)  # of 2, that is 1
    if not are_rows_safe:  # safe rows are scaled only where the centres make them negligible
        rows = data.X * root
        rows *= root
        engine = engine.subset(rows, None)
    labels, squares = engine.assign(clamp(centers * root * root, safe.edge))
    return labels, squares / root / root / root / root


def _label_shard(engine: Engine, centers: Array) -> Array:
    if _is_in_range(engine, centers):
        return fill_zero_rows(engine.data, engine.nearest(centers), 0)
    return _assign_shard(engine, centers, check_finite=True, are_centers_safe=False)[0]


@np.errstate(all="ignore")
def _measure_shard(engine: Engine, centers: Array) -> Array:
    data = engine.data
    if _is_in_range(engine, centers):
        return fill_zero_rows(data, engine.distances(centers), ZERO_ROW_COST)
    parts = []
    for gaps, factor in _gaps(data, data.arange(data.X.shape[0]), centers, check_finite=True):
        parts.append(_lengths(gaps) * factor[:, None])
    return _join(data, parts, data.dtype)


def _lengths(gaps: Array) -> Array:
    """Each is measured in a unit of its own."""
    xp = namespace(gaps)
    units = power_of_two(xp.max(xp.abs(gaps), axis=2))
    lengths = xp.sqrt(xp.sum((gaps / units[..., None]) ** 2, axis=2)) * units
    return xp.where(xp.isnan(lengths), xp.inf, lengths)


@np.errstate(all="ignore")
def _rank_shard(engine: Engine, centers: Array, count: int) -> tuple[Array, Array]:
    data, xp = engine.data, engine.data.xp
    if _is_in_range(engine, centers):
        labels, squares = engine.rank(centers, count)
    else:
        blocks = _gaps(data, data.arange(data.X.shape[0]), centers, check_finite=True)
        found = zip(*(_rank_extremes(*block, count) for block in blocks), strict=True)
        labels, squares = map(partial(_join, data), found, (xp.int32, data.wide))
    if data.zero_rows is not None:  # all centres tie
        in_order = xp.astype(data.arange(count), xp.int32)
        labels = xp.where(data.zero_rows[:, None], in_order, labels)
    return labels, as_costs(data, squares)


def _rank_extremes(gaps: Array, factor: Array, count: int) -> tuple[Array, Array]:
    """Squares that overflow or vanish are put in order by their lengths."""
    xp = namespace(gaps)
    squares = ordered_sum(gaps * gaps) * (factor * factor)[:, None]
    is_ordinary = (squares > _LEAST_SQUARE) & (squares < xp.inf)
    order = xp.argsort(xp.where(is_ordinary, 0.0, _lengths(gaps)), axis=1, stable=True)
    keys = xp.take_along_axis(xp.where(squares > _LEAST_SQUARE, squares, 0.0), order, axis=1)
    order = xp.take_along_axis(order, xp.argsort(keys, axis=1, stable=True)[:, :count], axis=1)
    return order, xp.take_along_axis(squares, order, axis=1)


def _is_in_range(engine: Engine, centers: Array) -> bool:
    """Whether the rows and the centres are of ordinary size. They must be finite."""
    data, xp, safe = engine.data, engine.data.xp, safe_range(engine.data)
    sizes = xp.max(xp.abs(centers), axis=1)
    rows = engine.magnitudes()
    figures = rows[0, 0], rows[1, 0], xp.max(sizes), least_positive(sizes)
    peak, least_value, farthest, least = read_scalars(*figures)
    if not (math.isfinite(peak) and math.isfinite(farthest)):
        raise NotFiniteError
    if least_value < safe.least:
        least = min(least, float(least_row_size(data)[0][0]))
    return least >= safe.least and max(peak, farthest) <= safe.most


def _gaps(
    data: Data, rows: Array, centers: Array, check_finite: bool
) -> Iterator[tuple[Array, Array]]:
    """Chunks of the (rows, k, d) differences in float64, and the factor by which a row's are short.

    It is 2 for a row whose differences from every centre would overflow, and else 1.
    """
    (n, d), b = data.X.shape, data.n_problems
    # A device without float64 cannot decide these rows, so the host does.
    xp, fetch = (data.xp, data.xp.asarray) if data.wide == data.xp.float64 else (np, to_host)
    centers = xp.reshape(xp.astype(fetch(centers), xp.float64, copy=False), (b, -1, d))
    for part in chunks(rows.shape[0], _DIFFERENCES // (centers.shape[1] * d)):
        points = xp.astype(fetch(data.take(rows[part])), xp.float64, copy=False)[:, None, :]
        if check_finite and not xp.all(xp.isfinite(points)):
            raise NotFiniteError
        own = centers if b == 1 else xp.take(centers, fetch(rows[part]) // (n // b), axis=0)
        gaps = points - own
        overflows = xp.all(xp.any(xp.isinf(gaps), axis=2), axis=1)
        if xp.any(overflows):
            gaps = xp.where(overflows[:, None, None], points / 2 - own / 2, gaps)
        yield gaps, xp.astype(overflows, xp.float64) + 1


def _nearest_of(gaps: Array, factor: Array) -> tuple[Array, Array]:
    """Labels and squared distances, measured in a unit near each row's distance to its centre."""
    xp = namespace(gaps)
    units = power_of_two(xp.min(xp.max(xp.abs(gaps), axis=2), axis=1))
    squares = ordered_sum((gaps / units[:, None, None]) ** 2)
    return xp.argmin(squares, axis=1), xp.min(squares, axis=1) * units * units * factor * factor


def _join(data: Data, parts: list[Array] | tuple[Array, ...], dtype: object) -> Array:
    """Results of `_gaps` as one array on the data's device."""
    joined = namespace(parts[0]).concat(parts)
    if data.wide != data.xp.float64:
        joined = data.put(joined.astype(np.float32 if joined.dtype.kind == "f" else np.int32))
    return data.xp.astype(joined, dtype)
