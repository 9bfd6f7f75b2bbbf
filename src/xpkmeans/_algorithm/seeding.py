"""Starting centres. Random numbers are drawn on the host, so they do not depend on the device."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from .._engines.protocol import Engine
from .._namespace import Array
from .parallel import parallel_plus_plus
from .plus_plus import greedy_plus_plus
from .update import adopt

Seeding: TypeAlias = Callable[[Engine, int, np.random.Generator], Array]


def random_rows(engine: Engine, k: int, rng: np.random.Generator) -> Array:
    """k different rows, drawn in proportion to their weights."""
    data = engine.data
    n = data.X.shape[0]
    if data.weights is None:
        return data.rows(data.put(rng.choice(n, k, replace=False).tolist()))
    # The first k to finish an exponential race are a weighted sample without replacement.
    delays = data.put(rng.standard_exponential(n) + 2.0**-60, data.wide)
    return _lowest_rows(engine, -data.weights / delays, k)


def nearest_mean(engine: Engine, k: int, rng: np.random.Generator) -> Array:
    return _lowest_rows(engine, _distances_to_mean(engine), k)


def farthest_mean(engine: Engine, k: int, rng: np.random.Generator) -> Array:
    return _lowest_rows(engine, -_distances_to_mean(engine), k)


RANDOM_SEEDINGS: dict[str, Seeding] = {
    "auto": greedy_plus_plus,
    "k-means++": greedy_plus_plus,
    "k-means||": parallel_plus_plus,
    "random": random_rows,
}
SEEDINGS = RANDOM_SEEDINGS | {"nearest-mean": nearest_mean, "farthest-mean": farthest_mean}


def _distances_to_mean(engine: Engine) -> Array:
    data, xp = engine.data, engine.data.xp
    together = xp.zeros(data.X.shape[0], dtype=xp.int32, device=data.device)
    tally = adopt(engine, together, data.rows(together[:1])).tally
    return engine.costs(tally.anchors + tally.offsets / tally.weights, together)


def _lowest_rows(engine: Engine, keys: Array, k: int) -> Array:
    """The k rows of lowest key, in that order, ties by row. Rows of no weight come last."""
    data, xp = engine.data, engine.data.xp
    if data.weights is not None:
        keys = xp.where(data.weights > 0, keys, xp.inf)
    (rows,) = xp.nonzero(keys <= xp.sort(keys, stable=False)[k - 1])
    return data.rows(xp.take(rows, xp.argsort(xp.take(keys, rows), stable=True)[:k]))
