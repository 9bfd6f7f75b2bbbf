"""Samples that stand for all of X while seeds are chosen."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._data import Data, PerRow
from ..._engines.points import tiny
from ..._engines.sparse.csr import Sample
from ..._namespace import Array
from ..samples import row_values, stays_sparse, take_sparse
from ..sampling import draw, spaced

FAIR_SHARE = 1 / 64
"""Rows drawn by their cost stop being a fair sample once new seeds leave only this share of it."""

# Enough rows in each future cluster to tell its middle from its edge.
_ROWS_PER_SEED = 16
_AMPLE_ROWS = 1024
# Long rows make do with fewer, where those would take as long as the iterations on all rows.
_LEAST_ROWS = 256
_LEAST_VALUES = 1 << 16
_AFFORDABLE_SHARE = 1 / 8
# This share of the rows costs little beside a pass over them all.
_FREE_SHARE = 1 / 64
# Beyond these, seeding for a huge k would outlast the iterations, or outgrow X.
_MOST_ROWS = 1 << 13
_MOST_VALUES = 1 << 22
WIDE_COLUMNS = _MOST_VALUES // _AMPLE_ROWS
"""With more, a dense pool is too small. Up to here, sparse rows are seeded as dense ones are."""
# However long the rows are, there must be some to choose from.
_FEWEST_LONG_ROWS = 16
# Caps the ratio between the weights in a pool, so that they cannot overflow.
_LIGHTEST = 2.0**-30


class Pool(NamedTuple):
    rows: Array | Sample
    weights: Array | None
    costs: Array
    """Squared distances to the seeds so far."""
    is_sample: bool
    """Otherwise the rows are X itself."""

    def take(self, data: Data, indexes: Array) -> Array:
        """Dense copies of some of the rows."""
        rows = self.rows
        return (
            rows.dense(indexes) if isinstance(rows, Sample) else data.xp.take(rows, indexes, axis=0)
        )


def pool_size(n: int, d: int, n_stored: int | None, n_seeds: int) -> int:
    width = row_values(n, d, n_stored) if d > WIDE_COLUMNS else d
    affordable = max(_LEAST_ROWS, _LEAST_VALUES // width, int(_AFFORDABLE_SHARE * n))
    size = max(_ROWS_PER_SEED * n_seeds, min(_AMPLE_ROWS, affordable), int(_FREE_SHARE * n))
    return min(size, n, _MOST_ROWS, max(_MOST_VALUES // width, _FEWEST_LONG_ROWS))


def draw_pool(data: Data, costs: PerRow, n_seeds: int, rng: np.random.Generator) -> Pool:
    """Rows drawn by their cost, on which to bring the seeds up to `n_seeds`."""
    xp, (n, d) = data.xp, data.X.shape
    size = pool_size(n, d, data.n_stored, n_seeds)
    take = partial(take_sparse, data) if stays_sparse(data) else data.take
    if size == n:
        rows = data.arange(n)
        weights = None if data.weights is None else data.at(data.weights, rows)
        return Pool(take(rows), weights, data.at(costs, rows), is_sample=False)
    drawn = draw(data, costs, spaced(data, rng, size))
    costs = data.at(costs, drawn)
    # A row drawn by its cost stands for rows of weight in proportion to 1 / cost.
    least = xp.max(costs) * _LIGHTEST + tiny(data)
    return Pool(take(drawn), least / (costs + least), costs, is_sample=True)
