"""The table of distances from every row to every centre."""

from ._algorithm.footprint import assign_bytes
from ._boundary import scaling
from ._boundary.budget import Demand
from ._boundary.placement import Site, run_placed
from ._boundary.prepare import prepare
from ._boundary.source import as_source
from ._data import Data, chunks
from ._engines.points import TABLE_ELEMENTS, Points
from ._namespace import Array


def distances(X: Array, centers: Array, device: str) -> Array:
    """(n, k) plain distances, from float64 matrix products about a point amid the centres."""
    X, k = as_source(X), centers.shape[0]

    def job(site: Site) -> Array:
        ready = prepare(X, site, Demand(k, assign_bytes(*X.shape, k), None), centers=centers)
        return ready.export_rows(
            ready.engine.data.map_rows(_table, ready.centers, ready.half_scale)
        )

    # No GPU repays moving host rows there and a table back, so this counts as no passes.
    return run_placed(job, X, k, 0, device, "portable")


def _table(data: Data, centers: Array, half_scale: float | None) -> Array:
    xp, points, parts = data.xp, Points(data, centers), []
    # A small share of the usual table stays in cache through the passes below.
    for part in chunks(data.X.shape[0], TABLE_ELEMENTS // 16 // sum(centers.shape)):
        table = xp.sqrt(xp.abs(points.distances_from(data.X[part, :])))
        table = table if half_scale is None else scaling.scale(table, 1 / half_scale)
        parts.append(xp.astype(table, data.dtype, copy=False))
    return xp.concat(parts)
