"""Ward's method in rounds gives the merges of the one-by-one method."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.cluster.hierarchy import fcluster, linkage

from xpkmeans._algorithm.refinement.merging import cheapest_merges, merge_down
from xpkmeans._engines.portable import PortableEngine
from xpkmeans._ops.data import Data


@pytest.mark.parametrize("seed", range(12))
def test_against_scipy(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(60, 1 + seed * 3)), rng.integers(1, 4, 60)
    engine, k = PortableEngine(Data(X, None, np, "cpu", np.float64, np.float64)), 1 + 5 * seed
    rows = np.repeat(X, weights, axis=0)
    tree = linkage(rows, "ward")
    costs = cheapest_merges(engine, X, weights.astype(float), 60 - k).costs
    assert_allclose(costs, tree[-59:][: 60 - k, 2] ** 2 / 2, rtol=1e-9)
    labels = fcluster(tree, k, "maxclust")
    expected = np.array([rows[labels == label].mean(axis=0) for label in set(labels)])
    found = merge_down(engine, X, weights.astype(float), k)
    assert_allclose(np.sort(found[:, 0]), np.sort(expected[:, 0]), atol=1e-12)


def test_ties_and_empty_clusters_end():
    X = np.tile(np.indices((4, 4)).reshape(2, -1).T, (2, 1)).astype(float)
    engine = PortableEngine(Data(X, None, np, "cpu", np.float64, np.float64))
    found = merge_down(engine, X, (np.arange(32) % 5 > 0).astype(float), 16)
    assert_allclose(np.unique(found.round(9), axis=0), X[:16])
