"""Weighted draws. The random numbers come from the host, so they do not depend on the device."""

import numpy as np

from .._data import Data, PerRow
from .._namespace import Array, running_totals


def uniform(data: Data, rng: np.random.Generator, *shape: int) -> Array:
    """Random shares, above 0 and at most 1."""
    return data.put(1 - rng.random(shape), data.wide)


def spaced(data: Data, rng: np.random.Generator, count: int) -> Array:
    """One random share in each of `count` equal steps: a more even sample than `uniform` gives."""
    return data.put((np.arange(1, count + 1) - rng.random(count)) / count, data.wide)


def draw(data: Data, costs: PerRow | None, shares: Array) -> Array:
    """The rows at those shares of the total of weight * cost: none of 0, unless all are."""
    totals = data.map(_running_totals, costs)
    (sums,) = data.gather(_last, totals)
    edges = running_totals(sums, include_initial=True)
    return data.add(_count_below, totals, edges, shares * edges[-1])


def _running_totals(part: Data, costs: Array | None) -> Array:
    return running_totals(part.weights if costs is None else part.weigh(costs))


def _last(part: Data, totals: Array) -> tuple[Array]:
    return (totals[-1:],)


def _count_below(part: Data, totals: Array, edges: Array, targets: Array) -> Array:
    return part.xp.searchsorted(totals + edges[part.shard] if part.shard else totals, targets)
