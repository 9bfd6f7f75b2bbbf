"""The starting centres that `init` names.

plus_plus   greedy k-means++, in stages; `greedy` picks the seeds of one
parallel    k-means||
thinning    the default, which merges extra seeds of wide sparse rows

Random numbers are drawn on the host, so they do not depend on the device.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from ..._engines.base import Engine
from ..._ops.data import Data, PerRow
from ..._ops.namespace import Array
from ..._ops.per_row import first_cluster, largest
from ..update import update_for
from .parallel import parallel_plus_plus
from .plus_plus import greedy_plus_plus
from .thinning import auto_seeds

__all__ = ["RANDOM_SEEDINGS", "SEEDINGS", "greedy_plus_plus"]


class Seeding(Protocol):
    def __call__(
        self, engine: Engine, k: int, rng: np.random.Generator, seeds: Array | None = None
    ) -> Array:
        """k seeds, which begin with any that are given."""


def _after_given(pick: Callable[[Engine, int, np.random.Generator], Array]) -> Seeding:
    """For a rule that pays no heed to other seeds."""

    def seeding(
        engine: Engine, k: int, rng: np.random.Generator, seeds: Array | None = None
    ) -> Array:
        if seeds is None:
            return pick(engine, k, rng)
        count = k - seeds.shape[0]
        return engine.data.xp.concat((seeds, pick(engine, count, rng))) if count else seeds

    return seeding


@_after_given
def random_rows(engine: Engine, k: int, rng: np.random.Generator) -> Array:
    """k different rows, drawn in proportion to their weights."""
    data = engine.data
    n = data.X.shape[0]
    if data.weights is None:
        return data.rows(data.put(rng.choice(n, k, replace=False).tolist()))
    return data.rows(largest(data, data.map(_race, int(rng.integers(2**63))), k))


@_after_given
def nearest_mean(engine: Engine, k: int, rng: np.random.Generator) -> Array:
    data = engine.data
    return data.rows(largest(data, data.map(_negate, _distances_to_mean(engine)), k))


@_after_given
def farthest_mean(engine: Engine, k: int, rng: np.random.Generator) -> Array:
    data = engine.data
    return data.rows(largest(data, _distances_to_mean(engine), k))


RANDOM_SEEDINGS: dict[str, Seeding] = {
    "auto": auto_seeds,
    "k-means++": greedy_plus_plus,
    "k-means||": parallel_plus_plus,
    "random": random_rows,
}
SEEDINGS = RANDOM_SEEDINGS | {"nearest-mean": nearest_mean, "farthest-mean": farthest_mean}


def _race(part: Data, seed: int) -> Array:
    """The first k to finish an exponential race are a weighted sample without replacement."""
    bits = np.random.PCG64(seed)
    bits.advance(part.first_row)  # a row's number is the same however the rows are divided
    delays = 2.0**-60 - np.log1p(-np.random.Generator(bits).random(part.X.shape[0]))
    return part.weights / part.put(delays, part.wide)


def _distances_to_mean(engine: Engine) -> PerRow:
    data = engine.data
    together = first_cluster(data)
    stats = update_for(engine, together, data.rows(data.arange(1))).stats
    return engine.costs(stats.anchors + stats.offsets / stats.weights, together)


def _negate(part: Data, values: Array) -> Array:
    return -values
