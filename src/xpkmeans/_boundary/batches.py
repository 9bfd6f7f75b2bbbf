"""Random batches of X, each on an engine of its own."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .._engines.base import Engine
from .._engines.sharded.engine import ShardedData
from .._input.dataset import Prepared
from .._input.placement import Placement
from .._input.preprocessing import Recipe
from .._input.source import Source, has_cheap_rows, pick, pick_rows
from .._ops.data import Data
from .._ops.namespace import chunks, to_host
from .._ops.per_row import draw

# A draw by weight passes over all the weights, so it is made for this share of the rows at once.
_DRAWN_SHARE = 1 / 16
# From batch to batch, the place in each run moves on by the golden ratio, so rows repeat late.
_STRIDE = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Batches:
    ready: Prepared
    placement: Placement
    ahead_bytes: int
    """Where picking rows takes a pass over X, it is done for so many bytes of batches at once."""

    def draw(self, size: int, count: int, rng: np.random.Generator) -> Iterator[Engine]:
        """Rows are drawn by weight, and then weigh the same."""
        X, data = self.ready.X, self.ready.engine.data
        n, is_whole = X.shape[0], not isinstance(data, ShardedData)
        indexes = _draw_indexes(data, size, count, rng)
        ahead = 1 if is_whole or has_cheap_rows(X) else self.ahead_bytes // (row_bytes(X) * size)
        while group := list(itertools.islice(indexes, max(min(ahead, n // size), 1))):
            rows = np.concatenate(group)
            held = _some_of(data, rows) if is_whole else self._read(rows)
            if len(group) == 1:
                yield self.placement.make_engine(held)
                continue
            for batch in np.arange(len(rows)).reshape(-1, size):
                # A copy, or the last batch would hold all its group while the next is read.
                yield self.placement.make_engine(_some_of(held, batch))
            del held

    def _read(self, indexes: NDArray[np.intp]) -> Data:
        X, data, scale = self.ready.X, self.ready.engine.data, self.ready.half_scale
        recipe = Recipe(
            self.placement.fetch, X.is_single, data.is_spherical, False, scale, data.spare_bytes
        )
        return recipe.open(pick_rows(X, indexes))


def row_bytes(X: Source) -> int:
    """What a picked row takes, once it is in the dtype of centres."""
    n, d = X.shape
    return X.nbytes // n + 1 if X.is_sparse else d * (4 if X.is_single else 8)


def _some_of(data: Data, indexes: NDArray[np.intp]) -> Data:
    rows = pick(data.X, indexes)
    return replace(data, X=rows, weights=None, n_stored=None if data.is_plain else rows.nnz)


def _draw_indexes(
    data: Data, size: int, count: int, rng: np.random.Generator
) -> Iterator[NDArray[np.intp]]:
    """A batch has a row from each of `size` equal runs of X's weight, so it is an even sample."""
    n, places = data.X.shape[0], rng.random(size)
    for group in chunks(count, 1 if data.weights is None else int(_DRAWN_SHARE * n) // size):
        within = places + np.arange(group.start, group.stop)[:, None] * _STRIDE
        shares = (np.arange(1, size + 1) - (within - np.floor(within))) / size
        if data.weights is None:
            yield from np.ceil(shares * n).astype(np.intp) - 1
        else:
            drawn = draw(data, None, data.put(shares.ravel(), data.wide))
            yield from to_host(drawn).reshape(shares.shape)
