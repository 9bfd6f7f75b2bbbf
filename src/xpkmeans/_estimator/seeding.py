"""`kmeans_plusplus`."""

from functools import partial
from typing import Any

import numpy as np

from .._algorithm.footprint import fit_bytes
from .._algorithm.lloyd import Rules
from .._algorithm.restarts import FitOptions
from .._algorithm.scores import nearest_members
from .._algorithm.seeding import greedy_plus_plus
from .._api import options
from .._input.dataset import open_dataset
from .._input.placement import Placement, run_placed
from .._input.source import Source, as_source
from .._input.transfer import like
from .._ops.data import EUCLIDEAN
from .._ops.namespace import Array, to_host
from .base import follow_numpy, weights_for

_PASSES = 4


@options.eager
def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
) -> tuple[Array, Array]:
    """Greedy k-means++ with the interface of `sklearn.cluster.kmeans_plusplus`.

    It returns the (n_clusters, d) seeds, and the indexes of the rows of X that they are.
    `x_squared_norms` and `n_local_trials` change nothing.

    >>> centers, indexes = kmeans_plusplus([[0], [0], [9]], 2)
    >>> sorted(indexes.tolist())
    [0, 2]
    """
    X = as_source(X)
    k = options.integer("n_clusters", n_clusters, X.shape[0], "the number of rows in X")
    seed = options.seed(follow_numpy(random_state))
    job = partial(_seed, X, weights_for(X, sample_weight), k, seed)
    return run_placed(job, X, k, _PASSES, options.resources("auto", "auto", None, None))


def _seed(
    X: Source, weights: Array | None, k: int, seed: int, placement: Placement
) -> tuple[Array, Array]:
    wanted = FitOptions(k, "k-means++", 1, seed, False, Rules(0, 0.0, "farthest"))
    own_bytes = fit_bytes(*X.shape, wanted, weights is not None, X.is_single, X.n_stored)
    dataset = open_dataset(X, placement, EUCLIDEAN, k, own_bytes, weights=weights)
    engine = dataset.engine
    seeds = greedy_plus_plus(engine, k, np.random.default_rng((seed, 0)))
    rows = nearest_members(engine.data, *engine.assign(seeds), k, 1)
    firsts = to_host(engine.subset(seeds, None).nearest(seeds))  # a copy has no rows of its own
    return dataset.export_centers(seeds), like(np.array([rows[j][0] for j in firsts]), X.model)
