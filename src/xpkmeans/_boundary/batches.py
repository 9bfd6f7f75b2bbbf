"""Random batches of X, each on an engine of its own."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .._algorithm.sampling import draw
from .._data import Data, chunks
from .._engines.protocol import Engine
from .._engines.shards.data import ShardedData
from .._namespace import to_host
from .picking import has_cheap_rows, pick, pick_rows
from .placement import Site
from .prepare import Prepared
from .recipe import Recipe

# A draw by weight passes over all the weights, so it is made for this share of the rows at once.
_DRAWN_SHARE = 1 / 16
# From batch to batch, the place in each run moves on by the golden ratio, so rows repeat late.
_STRIDE = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Batches:
    ready: Prepared
    site: Site
    ahead_bytes: int
    """Where picking rows takes a pass over X, it is done for so many bytes of batches at once."""

    def draw(self, size: int, count: int, rng: np.random.Generator) -> Iterator[Engine]:
        """Rows are drawn by weight, and then weigh the same."""
        X, indexes = self.ready.X, _draw_indexes(self.ready.engine.data, size, count, rng)
        n, is_whole = X.shape[0], not isinstance(self.ready.engine.data, ShardedData)
        ahead = 1 if is_whole or has_cheap_rows(X) else self.ahead_bytes * n // (X.nbytes * size)
        while group := list(itertools.islice(indexes, max(min(ahead, n // size), 1))):
            held = (self._pick if is_whole else self._read)(np.concatenate(group))
            if len(group) == 1:
                yield self.site.make_engine(held)
                continue
            for rows in chunks(size * len(group), size):
                # A copy, or the last batch would hold all its group while the next is read.
                batch = held.xp.asarray(held.X[rows, :], copy=True)
                yield self.site.make_engine(replace(held, X=batch))
            del held

    def _pick(self, indexes: NDArray[np.intp]) -> Data:
        data = self.ready.engine.data
        return replace(data, X=pick(data.X, indexes), weights=None)

    def _read(self, indexes: NDArray[np.intp]) -> Data:
        X, data, scale = self.ready.X, self.ready.engine.data, self.ready.half_scale
        recipe = Recipe(
            self.site.fetch, X.is_single, data.is_spherical, False, scale, data.spare_bytes
        )
        return recipe.open(pick_rows(X, indexes))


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
