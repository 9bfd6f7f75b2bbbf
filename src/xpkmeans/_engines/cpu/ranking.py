"""Each row's few nearest centres, in order: `Engine.rank`.

The filter scores all centres. Those of the lowest scores are measured exactly, and then any others
whose scores do not rule them out.
"""

from typing import NamedTuple

import numpy as np

from ..._ops.data import Data
from ..._ops.namespace import Array
from ..._runtime.jit import Index, inline, kernel, routine
from ..._runtime.simd.arithmetic import (
    dot_tile,
    fill,
    least,
    lowest_bit,
    minimum,
    to_bits,
    where,
)
from ..._runtime.simd.memory import LANES, SWEEP, aligned_zeros, load, readable, round_up, store
from ..._runtime.simd.primitive import keep_rolled
from ..._runtime.threads import Tasks, bind, claim, run_once, threads_for
from .bounds import new_points
from .codebook import PackedCodebook, blank_codebook, doubled, write_panels
from .exact import exact_cost
from .quantiser import (
    HUGE,
    INFINITY,
    Calibration,
    Quantiser,
    cutoff_for,
    distance_bounds,
    pack,
)
from .tuning import MINIMA_PER_RANK, PANEL, RANKED_ROWS, RANKED_SCORES, TILE_ROWS, search_work

_HIGHEST_BIAS = HUGE / np.float32(4)
_MEASURED = np.float32(np.nan)


class _Ranking(NamedTuple):
    """What all threads share. A centre's key is its cost plus its price over the row's weight."""

    prices: Array
    biases: Array
    """By slot: a little less than the prices, in the units of scores."""
    weights: Array
    """Empty if all are 1."""
    labels: Array
    costs: Array


class _RankScratch(NamedTuple):
    rows: Array
    points: Array
    norms: Array
    squares: Array
    scores: Array
    """(a block's rows, slots)."""
    minima: Array
    """The lowest score in each lane, for a few sets of the panels."""
    keys: Array


def rank(
    data: Data, centers: Array, count: int, prices: Array | None, weights: Array | None
) -> tuple[Array, Array]:
    """X is float32 or float64."""
    (n, d), k, X = data.X.shape, len(centers), readable(data.X)
    centers = np.array(centers, float, order="C")
    quantiser, book = _packed(Calibration(data, centers), centers, X.dtype)
    prices = np.zeros(k) if prices is None else np.array(prices, float)
    biases, unit = np.full(len(book.label_at), INFINITY), quantiser.scale * float(quantiser.gain)
    with np.errstate(over="ignore"):
        biases[:k] = np.minimum(prices * unit * unit * (1 - 2.0**-20), _HIGHEST_BIAS)
    weights = np.array(() if weights is None else weights, float)
    shared = _Ranking(prices, biases, weights, np.empty((n, count), np.int32), np.empty((n, count)))

    rows = round_up(min(RANKED_SCORES // k + 1, RANKED_ROWS), TILE_ROWS)
    work, n_sets = search_work(n, d, k), min(MINIMA_PER_RANK * count // PANEL + 1, len(book.panels))
    spaces = [
        _RankScratch(
            np.zeros(rows + 2 * SWEEP, np.uint32),
            points,
            norms,
            aligned_zeros((LANES, LANES)),
            aligned_zeros((rows, len(biases))),
            aligned_zeros((rows, n_sets, PANEL)),
            np.empty(count),
        )
        for points, norms in zip(*new_points(threads_for(work), rows, d, quantiser), strict=True)
    ]
    variant = X.dtype, book.points.dtype
    calls = [bind(_rank_blocks, variant, X, quantiser, book, shared, own) for own in spaces]
    run_once(-(-n // rows), work, calls)
    return shared.labels, shared.costs


def _packed(
    calibration: Calibration, centers: Array, dtype: np.dtype
) -> tuple[Quantiser, PackedCodebook]:
    for quantiser in (calibration.fastest_for(centers), calibration.floats):
        book = blank_codebook(centers, centers, np.arange(len(centers)), quantiser, PANEL)
        fits = np.ones(1, bool)
        scratch = np.zeros(PANEL + 2 * SWEEP, np.uint32), aligned_zeros((LANES, LANES))
        call = bind(write_panels, (dtype, book.points.dtype), quantiser, book, fits, *scratch)
        run_once(len(book.panels), centers.size, [call])
        if fits:
            break
    return quantiser, book


@kernel
def _rank_blocks(
    X: Array,
    quantiser: Quantiser,
    book: PackedCodebook,
    shared: _Ranking,
    space: _RankScratch,
    tasks: Tasks,
) -> None:
    size, n_sets, _ = space.minima.shape
    points, factor = space.points, quantiser.bound.factor
    for task in claim(tasks):
        first = task * size
        count = minimum(size, len(X) - first)
        for row in range(count):
            keep_rolled()
            space.rows[row] = row
        pack(
            X[first:],
            space.rows,
            count,
            quantiser,
            quantiser.gain,
            points,
            space.norms,
            space.squares,
        )
        for panel in range(len(book.panels)):
            slot, own, row = panel * PANEL, panel % n_sets, 0
            while row < count:
                tile = dot_tile(TILE_ROWS, PANEL, book.panels[panel], points, None, row, factor)
                floors, biases = (
                    load(PANEL, book.half_floors, slot),
                    load(PANEL, shared.biases, slot),
                )
                for products in tile:
                    lightness = np.float32(_lightness(shared, first + minimum(row, count - 1)))
                    scores = doubled(floors - products, quantiser)
                    scores += minimum(biases * lightness, _HIGHEST_BIAS)
                    store(scores, space.scores, row, slot)
                    before = load(PANEL, space.minima, row, own, 0)
                    lows = scores if panel < n_sets else minimum(scores, before)
                    store(lows, space.minima, row, own, 0)
                    row += 1
        for row in range(count):
            _rank_row(X, first + row, row, quantiser, book, shared, space)


@inline
def _lightness(shared: _Ranking, row: Index) -> float:
    return 1 / shared.weights[row] if len(shared.weights) else 1.0


@routine
def _rank_row(
    X: Array,
    row: int,
    place: int,
    quantiser: Quantiser,
    book: PackedCodebook,
    shared: _Ranking,
    space: _RankScratch,
) -> None:
    labels, costs, keys, k = shared.labels[row], shared.costs[row], space.keys, len(book.centers)
    scores, minima, last = space.scores[place], space.minima[place], len(keys) - 1
    # At least as many scores as are wanted reach the minimum of that rank.
    limit = INFINITY
    for rank in range(len(keys)):
        keys[rank], labels[rank], lows = np.inf, k, fill(PANEL, INFINITY)
        for own in range(len(minima)):
            keep_rolled()
            values = load(PANEL, minima, own, 0)
            lows = minimum(where(values <= limit, INFINITY, values) if rank else values, lows)
        limit = least(lows)

    for _ in range(2):
        for slot in range(0, k, PANEL):
            keep_rolled()
            candidates = to_bits(load(PANEL, scores, slot) <= limit)
            while candidates:
                label = slot + lowest_bit(candidates)
                candidates &= candidates - 1
                if label < k:
                    scores[label] = _MEASURED
                    cost = exact_cost(X[row:], np.uint32(0), book.centers, np.uint32(label))
                    key = cost + shared.prices[label] * _lightness(shared, row)
                    _insert(key, label, cost, keys, labels, costs)
        reach = distance_bounds(keys[last], quantiser)[1]
        limit = cutoff_for(reach, space.norms[place], quantiser)


@inline
def _insert(key: float, label: int, cost: float, keys: Array, labels: Array, costs: Array) -> None:
    """Put a centre in its place in the ranking, if it has one. The lower label wins a tie."""
    place = len(keys)
    while place and (
        key < keys[place - 1] or (key == keys[place - 1] and label < labels[place - 1])
    ):
        place -= 1
    for later in range(len(keys) - 1, place, -1):
        keep_rolled()
        keys[later], labels[later], costs[later] = (
            keys[later - 1],
            labels[later - 1],
            costs[later - 1],
        )
    if place < len(keys):
        keys[place], labels[place], costs[place] = key, label, cost
