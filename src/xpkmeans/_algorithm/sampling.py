"""Weighted draws. The random numbers come from the host, so they do not depend on the device."""

import numpy as np

from .._data import Data
from .._namespace import Array


def uniform(data: Data, rng: np.random.Generator, *shape: int) -> Array:
    """Random shares, above 0 and at most 1."""
    return data.put(1 - rng.random(shape), data.wide)


def spaced(data: Data, rng: np.random.Generator, count: int) -> Array:
    """One random share in each of `count` equal steps: a more even sample than `uniform` gives."""
    return data.put((np.arange(1, count + 1) - rng.random(count)) / count, data.wide)


def draw(data: Data, masses: Array, shares: Array) -> Array:
    """The indexes at those shares of the total mass: none of no mass, unless all have none."""
    totals = data.xp.cumulative_sum(masses)
    return data.xp.searchsorted(totals, shares * totals[-1])
