"""The default start for a huge k: seed cell by cell, then iterate among nearby centres only.

A coarse clustering divides the rows into cells. Each gets more seeds than its share, and Ward's
method merges them back to k in all, which also settles how many each cell keeps.
"""

import math

import numpy as np

from .._engines.base import Engine, Update
from .._ops.formulas import has_converged
from .._ops.grouping import group_by
from .._ops.namespace import Array
from .._ops.per_row import largest
from .cells import Cells, cell_size, cells_of_rows, divide, label_nearby
from .empty import REPAIRS
from .lloyd import Rules, Run, iterate_once, lloyd
from .monitor import Monitor
from .refinement.merging import Merges, cheapest_merges, cheapest_of, merged_means
from .sampling import draw_sample
from .seeding.plus_plus import greedy_plus_plus
from .update import update_for

HUGE_K = 2048
TWO_LEVEL_TOL = 5e-3
"""What a pass over all rows and all centres must gain afterwards."""
_SEEDS_PER_CENTER = 4

# The seeds settle on up to this many rows for each centre, or on the fewer that are held in memory.
_ROWS_PER_CENTER, _LEAST_ROWS_PER_CENTER = 128, 16
_MOST_VALUES = 1 << 26
_ROWS_PER_CELL = 48
_COARSE_ITERATIONS = 6
# A cell keeps the rest of its seeds in any case, which spares it the slowest rounds of merges.
_MOST_MERGED_SHARE = 0.85
# Fewer centres are all met in little more time than the nearby ones.
_NEARBY_K = 8192
_NEARBY_TOL = 6e-3


def seeded_rows(n: int, d: int, k: int) -> int:
    return min(n, _ROWS_PER_CENTER * k, max(_MOST_VALUES // d, _LEAST_ROWS_PER_CENTER * k))


def start_in_cells(
    engine: Engine, k: int, rules: Rules, monitor: Monitor, rng: np.random.Generator, seeds: None
) -> Update:
    """The last of its iterations on all rows, which the engine has just made."""
    data = engine.data
    centers, cells = _seeds(_in_memory(engine, k, rng), k, monitor, rng)
    if k < _NEARBY_K:
        return iterate_once(engine, centers)
    row_cells, before = engine.nearest(cells.pivots), np.inf
    engine.reset()
    for turn in range(rules.max_iter):
        update = update_for(engine, label_nearby(engine, centers, cells, row_cells), centers)
        monitor.tick()
        n_moved = update.problems[0].n_moved if update.distortion else 0
        if turn + 1 == rules.max_iter or has_converged(
            before, update.distortion, n_moved, _NEARBY_TOL
        ):
            break
        update = REPAIRS[rules.on_empty](engine, update) if update.n_empty else update
        centers, before = update.centers, update.distortion
        cells = divide(engine, centers, cell_size(k), turn)
        row_cells = cells_of_rows(data, cells, engine.labels)
    return update


def _in_memory(engine: Engine, k: int, rng: np.random.Generator) -> Engine:
    data, (n, d) = engine.data, engine.data.X.shape
    if (size := seeded_rows(n, d, k)) < n:
        return draw_sample(engine, size, rng)
    return engine if data.is_in_memory else engine.select(data.arange(n))


def _seeds(
    engine: Engine, k: int, monitor: Monitor, rng: np.random.Generator
) -> tuple[Array, Cells]:
    data, xp, n = engine.data, engine.data.xp, engine.data.X.shape[0]
    pivots = _coarse_centers(engine, -(-k // cell_size(k)), rng)
    row_cells, costs = engine.assign(pivots)
    # The first to finish an exponential race are drawn by their cost, and none twice.
    paces = data.weigh(costs) / data.put(rng.standard_exponential(n) + 2.0**-60, data.wide)
    seeds = largest(data, paces, min(_SEEDS_PER_CENTER * k, n))
    seeds_of = dict(group_by(data, xp.take(row_cells, seeds), pivots.shape[0]))

    means, weights, homes, trees = [], [], list[int](), []
    for cell, rows in group_by(data, row_cells, pivots.shape[0]):
        start = data.rows(xp.take(seeds, seeds_of[cell]) if cell in seeds_of else rows[:1])
        part, count = engine.select(rows), start.shape[0]
        settled = update_for(part, part.nearest(start), start)
        means.append(settled.centers)
        weights.append(settled.stats.weights)
        tree = cheapest_merges(
            engine, means[-1], weights[-1], math.ceil(_MOST_MERGED_SHARE * count)
        )
        trees.append(Merges(tree.keepers + len(homes), tree.leavers + len(homes), tree.costs))
        homes += [cell] * count
        monitor.tick()
    merges = cheapest_of(trees, max(len(homes) - k, 0))
    centers, firsts = merged_means(engine, xp.concat(means), xp.concat(weights), merges)
    places = np.arange(k) % len(firsts)  # copies make up for a sample of too few distinct rows
    cells = Cells(pivots, data.put(np.take(homes, firsts[places]), xp.int32))
    return xp.take(centers, data.put(places), axis=0), cells


def _coarse_centers(engine: Engine, count: int, rng: np.random.Generator) -> Array:
    sample = draw_sample(engine, min(engine.data.X.shape[0], _ROWS_PER_CELL * count), rng)
    rules = Rules(_COARSE_ITERATIONS, 0.0, "farthest")
    return lloyd(sample, greedy_plus_plus(sample, count, rng), {0: Run()}, rules).centers
