"""The table of distances from every row to every centre."""

from ._algorithm.points import TABLE_ELEMENTS, Points
from ._boundary.placement import EngineFactory, run_placed
from ._boundary.prepare import is_single, prepare
from ._boundary.transfer import like
from ._data import chunks
from ._namespace import Array


def distances(X: Array, centers: Array, device: str) -> Array:
    """(n, k) plain distances, from float64 matrix products about a point amid the centres."""

    def job(rows: Array, make_engine: EngineFactory) -> Array:
        ready = prepare(rows, make_engine, is_single(X), centers=centers)
        data, xp = ready.engine.data, ready.engine.data.xp
        points, parts = Points(data, ready.centers), []
        # A small share of the usual table stays in cache through the passes below.
        for part in chunks(X.shape[0], TABLE_ELEMENTS // 16 // sum(centers.shape)):
            table = xp.sqrt(xp.abs(points.distances_from(data.X[part, :])))
            table = table if ready.half_scale is None else ready.restore_centers(table)
            parts.append(xp.astype(table, data.dtype, copy=False))
        return like(xp.concat(parts), X)

    # No GPU repays moving host rows there and a table back, so this counts as no passes.
    return run_placed(job, X, centers.shape[0], 0, device, "portable")
