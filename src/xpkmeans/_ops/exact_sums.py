"""Cluster sums that are exact, so that the order of the rows cannot change a bit.

Each term is split at fixed powers of two into *limbs*, of so few bits that n of them add up in
float64 without rounding (Demmel and Nguyen, "Parallel reproducible summation", 2015). The limbs
span all the bits that the data can produce. So sums from any threads, shards or devices agree, and
a row that leaves a cluster takes out exactly what it put in.

A row x of weight w adds these terms to a cluster with the anchor a: the *offsets* w (x - a), and
the *scalars* w |x - a|^2, w, and 1 if w > 0.
"""

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .data import Data
from .formulas import round_to_limb
from .namespace import Array, to_host
from .scaling import clamp

Sums: TypeAlias = tuple[Array, ...]
"""The limbs of the offsets, each (k, d); then those of the scalars, each (k, 3). Sparse rows then
have, for each limb of the weights, the (k, d) weights of the rows that store each column."""

SCATTER, WEIGHT, MEMBERS, OFFSET = range(4)
"""The columns of `Grid.rounders`. The first three are also those of the scalars."""

USUAL_LIMBS = 4
"""Any more are there for a few extreme values, so it pays to check whether terms reach them."""

_DOUBLE_BITS, _SINGLE_BITS = 53, 24
_LEAST_EXPONENT = -1074
_LEAST_NORMAL = 2.0**-1022
# `round_to_limb` needs a value well below its rounder.
_MOST_LIMB_BITS = 50
# Sparse rows leave their anchors as they are, which are many, and keep this many more bits instead.
_SPARSE_GUARD_BITS = 12


class Grid(NamedTuple):
    """Where the terms are split. It depends on the data alone, and is the same for every engine."""

    rounders: NDArray[np.float64]
    """(problems, limbs, 4), for `round_to_limb`, from the highest limb down. A column that needs
    fewer limbs repeats its last rounder, which leaves those limbs at 0."""
    offset_limbs: int
    scalar_limbs: int
    stored_limbs: int
    edges: NDArray[np.float64]
    """(2, problems, 1): the largest magnitude of an anchor, and that below which it is rounded."""

    @property
    def value_bytes(self) -> int:
        """What the sums take for each of the k x d values."""
        return 8 * (self.offset_limbs + self.stored_limbs)

    def anchors(self, data: Data, points: Array) -> Array:
        """New points near these, from which the rows' differences have no bits beyond the limbs."""
        xp, b = data.xp, data.n_problems
        if b == 1:
            most, fine = self.edges.ravel().tolist()
        else:
            most, fine = (data.put(edge, data.wide) for edge in self.edges)
        anchors = xp.reshape(xp.astype(points, data.wide, copy=False), (b, -1))
        anchors = anchors.clip(-most, most) if hasattr(anchors, "clip") else clamp(anchors, most)
        if data.n_stored is None:
            anchors = xp.where(xp.abs(anchors) < fine, round_to_limb(anchors, 3 * fine), anchors)
        return xp.reshape(anchors, points.shape)

    def totals(self, sums: Sums, anchors: Array) -> tuple[Array, Array, Array, Array]:
        """The clusters' offsets, scatter, weights and members, each rounded to one float."""
        first, second = self.offset_limbs, self.offset_limbs + self.scalar_limbs
        offsets, scalars = join(sums[:first]), join(sums[first:second])
        if self.stored_limbs:  # a row that does not store a column adds w (0 - a)
            pairs = zip(sums[first:second], sums[second:], strict=False)
            offsets = offsets - anchors * join(one[:, WEIGHT, None] - some for one, some in pairs)
        return offsets, scalars[:, SCATTER], scalars[:, WEIGHT], scalars[:, MEMBERS]


def moves(data: Data, rows: Array, clusters: Array, before: Array) -> tuple[Array, Array, Array]:
    """(rows, clusters, signs): each of the rows enters its cluster, and leaves the one before."""
    xp, ones = data.xp, data.xp.ones_like(rows, dtype=data.wide)
    homes = xp.take(clusters, rows), xp.take(before, rows)
    return xp.concat((rows, rows)), xp.concat(homes), xp.concat((ones, -ones))


def scalar_terms(data: Data, costs: Array, weights: Array | None) -> Array:
    """(rows, 3), with each column contiguous."""
    xp = data.xp
    if weights is None:
        return xp.stack((costs, *[xp.ones_like(costs)] * 2)).T
    # Not `sign`: array-api-compat's waits for the device.
    signs = xp.astype(weights > 0, data.wide) - xp.astype(weights < 0, data.wide)
    return xp.stack((costs * weights, weights, signs)).T


def split(terms: Array, rounders: Sequence[Array | float]) -> Iterator[Array]:
    """The terms' part in each limb."""
    yield (part := round_to_limb(terms, rounders[0]))
    for rounder in rounders[1:]:
        terms = terms - part
        yield (part := round_to_limb(terms, rounder))


def join(limbs: Iterable[Array]) -> Array:
    """Their sum, from the highest limb down. Kernels keep to that order."""
    return functools.reduce(operator.add, limbs)


def usual_value_bytes(is_single: bool, is_weighted: bool, is_sparse: bool) -> int:
    """`Grid.value_bytes` is seldom more, unless values or weights span many orders of magnitude."""
    return 8 * (4 - is_single + 2 * is_sparse + 3 * is_weighted * (1 + is_sparse))


def choose_grid(data: Data, magnitudes: Sequence[Sequence[float]]) -> Grid:
    """`magnitudes` are those of `Engine.magnitudes`, on the host."""
    (n, d), b, is_sparse = data.X.shape, data.n_problems, data.n_stored is not None
    if data.wide != data.xp.float64:  # with no bits to spare, one limb that rounds nothing
        return Grid(np.zeros((b, 1, 4)), 1, 1, 0, np.repeat([[[2.0**126]], [[0.0]]], b, axis=1))
    # Centres become anchors, so their bits count as well as the rows'.
    precision = _DOUBLE_BITS if data.dtype == data.wide else _SINGLE_BITS
    precision += _SPARSE_GUARD_BITS * is_sparse
    pairs = zip(*magnitudes, strict=True)
    exponents = [(_exponent(peak), _exponent(least)) if peak else (0, 0) for peak, least in pairs]
    grids = [
        _grid(n // b, d, high, low - precision, weight_low, is_sparse)
        for (high, low), weight_low in zip(exponents, _lowest_weight_bits(data), strict=True)
    ]
    if b == 1:
        return grids[0]
    rounders, *counts, edges = zip(*grids, strict=True)
    limbs = np.arange(max(map(len, (table[0] for table in rounders))))
    tables = [table.take(limbs, axis=1, mode="clip") for table in rounders]
    return Grid(np.concat(tables), max(counts[0]), max(counts[1]), 0, np.concat(edges, axis=1))


@functools.lru_cache
def _grid(n: int, d: int, high: int, low: int, weight_low: int, is_sparse: bool) -> Grid:
    """For n rows of values below 2^high in multiples of 2^low, and weights in 2^weight_low."""
    bits = min(_DOUBLE_BITS - n.bit_length(), _MOST_LIMB_BITS)
    low -= 1  # an anchor that is not rounded may have one more bit
    spans = {
        SCATTER: (2 * (high + 1) + d.bit_length(), 2 * low + weight_low),
        WEIGHT: (0, weight_low),
        MEMBERS: (0, 0),
        OFFSET: (high + 1, low + weight_low),
    }
    tops = [top for top, _ in spans.values()]
    counts = [max(-((max(end, _LEAST_EXPONENT) - top) // bits), 1) for top, end in spans.values()]
    units = tops - bits * np.minimum(np.arange(1, max(counts) + 1)[:, None], counts)
    rounders = np.ldexp(1.5, np.maximum(units, _LEAST_EXPONENT) + _DOUBLE_BITS - 1)
    edges = np.ldexp(1.0, [high, low + _DOUBLE_BITS - 1]).reshape(2, 1, 1)
    limbs = counts[OFFSET], max(counts[:OFFSET]), counts[WEIGHT] * is_sparse
    return Grid(rounders[None], *limbs, edges)


def _exponent(size: float) -> int:
    """The least e with size < 2^e. Subnormal sizes count as the least normal one."""
    return math.frexp(max(size, _LEAST_NORMAL))[1]


def _lowest_weight_bits(data: Data) -> list[int]:
    """For each problem, the exponent of the last bit of its lightest positive weight."""
    if data.weights is None:
        return [0] * data.n_problems
    lightest = to_host(data.gather(_lightest)[0]).min(axis=0).tolist()
    return [_exponent(weight) - _DOUBLE_BITS for weight in lightest]


def _lightest(part: Data) -> tuple[Array]:
    xp, b = part.xp, part.n_problems
    weights = xp.reshape(xp.where(part.weights > 0, part.weights, 1.0), (b, -1))
    # CuPy gives each result of a partial reduction one block of threads, even the only result.
    return (xp.reshape(xp.min(weights, axis=1 if b > 1 else None), (1, b)),)
