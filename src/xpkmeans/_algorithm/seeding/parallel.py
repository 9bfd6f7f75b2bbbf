"""k-means|| (Bahmani et al., 2012): a few passes oversample, and greedy k-means++ thins out."""

import math

import numpy as np

from ..._engines.base import Engine
from ..._ops import csr
from ..._ops.csr import stays_sparse
from ..._ops.data import Data, PerRow
from ..._ops.namespace import Array
from ..._ops.per_row import draw, spaced, total, totals_by_label
from .greedy import FAIR_SHARE
from .plus_plus import first_seed, greedy_plus_plus

# Five rounds of about k draws, as Bahmani et al. advise. A small k gets more, at little cost.
_ROUNDS = 5
_LEAST_DRAWS = 32


def parallel_plus_plus(
    engine: Engine, k: int, rng: np.random.Generator, seeds: Array | None = None
) -> Array:
    data, xp = engine.data, engine.data.xp
    first = first_seed(data, rng) if seeds is None else seeds
    labels, costs = engine.assign(first)
    rounds, count, left = [_compact(data, first)], first.shape[0], math.inf
    while True:
        before, left = left, float(total(data, costs))
        # A round that took nearly all the cost has drawn only extreme rows, and there may be more.
        if len(rounds) > _ROUNDS and left >= FAIR_SHARE * before:
            break
        drawn = data.rows(draw(data, costs, spaced(data, rng, max(k, _LEAST_DRAWS))))
        labels, costs = _nearer(engine, labels, costs, drawn, count)
        rounds.append(_compact(data, drawn))
        count += drawn.shape[0]

    # A candidate weighs as much as the rows nearest to it, so a later copy weighs nothing.
    weights = totals_by_label(data, labels, None, count)
    return greedy_plus_plus(
        engine.subset(_stack(data, rounds), weights / xp.max(weights)), k, rng, seeds
    )


def _nearer(
    engine: Engine, labels: PerRow, costs: PerRow, drawn: Array, first_label: int
) -> tuple[PerRow, PerRow]:
    """Each row's nearest candidate and its cost, after those `drawn` are added."""
    data, (new_labels, new_costs) = engine.data, engine.assign(drawn)
    labels = data.map(_where_lower, costs, new_costs, labels, new_labels, first_label)
    return labels, data.map(_where_lower, costs, new_costs, costs, new_costs, 0)


def _where_lower(
    part: Data, costs: Array, new_costs: Array, old: Array, new: Array, shift: int
) -> Array:
    return part.xp.where(new_costs < costs, new + shift, old)


def _compact(data: Data, rows: Array) -> Array | csr.Csr:
    return csr.library(rows).csr_matrix(rows) if stays_sparse(data) else rows


def _stack(data: Data, rounds: list[Array | csr.Csr]) -> Array | csr.Csr:
    if not stays_sparse(data):
        return data.xp.concat(rounds)
    return csr.library(rounds[0].data).vstack(rounds, format="csr")
