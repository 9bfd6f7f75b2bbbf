"""Greedy k-means++."""

import math

import numpy as np

from .._engines.protocol import Engine
from .._namespace import Array


def greedy_plus_plus(engine: Engine, k: int, rng: np.random.Generator) -> Array:
    data, xp = engine.data, engine.data.xp
    n = data.X.shape[0]
    together = xp.zeros(n, dtype=xp.int32, device=data.device)
    shares = data.put(1 - rng.random((k, 2 + int(math.log(k)))), data.wide)
    costs = xp.ones(n, dtype=data.wide, device=data.device)
    seeds: list[Array] = []
    for index in range(k):
        masses = xp.cumulative_sum(data.weigh(costs))
        rows = data.rows(xp.searchsorted(masses, shares[index, :] * masses[-1]))
        trials = [engine.costs(rows[i : i + 1, :], together) for i in range(rows.shape[0])]
        table = xp.minimum(xp.stack(trials), costs) if seeds else xp.stack(trials[:1])
        best = xp.argmin(xp.sum(data.weigh(table), axis=1))[None]
        costs = xp.take(table, best, axis=0)[0, :]
        seeds.append(xp.take(rows, best, axis=0))
    return xp.concat(seeds)
