"""Even samples of the rows of some clusters."""

from typing import NamedTuple

from ..._data import Data, PerRow
from ..._namespace import Array, running_totals


class _Members(NamedTuple):
    """A shard's rows in those clusters, cluster by cluster."""

    rows: Array
    starts: Array
    ends: Array
    totals: Array | None
    """The weight before each of the rows, and after the last."""


def sample_clusters(data: Data, labels: PerRow, k: int, clusters: Array, size: int) -> Array:
    """(clusters, size): rows evenly spaced through each cluster's weight."""
    xp = data.xp
    members = data.map(_list_members, labels, k, clusters)
    (masses,) = data.gather(_masses, members)
    edges = running_totals(masses, include_initial=True)
    shares = (xp.astype(data.arange(size), data.wide) + 0.5) / size
    return data.add(_rows_at, members, edges, edges[-1, :, None] * shares)


def _list_members(part: Data, labels: Array, k: int, clusters: Array) -> _Members:
    xp = part.xp
    is_asked = xp.any(part.arange(k)[:, None] == clusters, axis=1)
    (rows,) = xp.nonzero(xp.take(is_asked, labels))
    keys = xp.take(labels, rows)
    keys = xp.astype(keys, xp.int16) if k < 1 << 15 else keys  # short keys sort in linear time
    order = xp.argsort(keys, stable=True)
    rows, keys = xp.take(rows, order), xp.take(keys, order)
    wanted = xp.astype(clusters, keys.dtype)
    starts, ends = xp.searchsorted(keys, wanted), xp.searchsorted(keys, wanted, side="right")
    if part.weights is None:
        return _Members(rows, starts, ends, None)
    totals = running_totals(xp.take(part.weights, rows), include_initial=True)
    return _Members(rows, starts, ends, totals)


def _masses(part: Data, members: _Members) -> tuple[Array]:
    xp, (_, starts, ends, totals) = part.xp, members
    if totals is None:
        return (xp.astype(ends - starts, part.wide)[None, :],)
    return ((xp.take(totals, ends) - xp.take(totals, starts))[None, :],)


def _rows_at(part: Data, members: _Members, edges: Array, targets: Array) -> Array:
    """The rows at those of the target masses that fall in this shard, and 0 for the others."""
    xp, (rows, starts, ends, totals) = part.xp, members
    if not rows.shape[0]:
        return xp.zeros_like(targets, dtype=rows.dtype)
    low, high = edges[part.shard, :, None], edges[part.shard + 1, :, None]
    if totals is None:
        places = starts[:, None] + xp.astype(targets - low, starts.dtype)
    else:
        wanted = xp.reshape(xp.take(totals, starts)[:, None] + (targets - low), (-1,))
        places = xp.reshape(xp.searchsorted(totals, wanted, side="right") - 1, targets.shape)
    is_here = (low <= targets) & (targets < high)
    places = xp.reshape(xp.where(is_here, xp.minimum(places, ends[:, None] - 1), 0), (-1,))
    return xp.where(is_here, xp.reshape(xp.take(rows, places), targets.shape) + part.first_row, 0)
