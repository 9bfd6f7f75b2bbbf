"""k-means by brute force in float64: slow, and plainly right."""

import math

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal


def wide(values):
    return np.asarray(values).astype(np.float64)


def squared_distances(X, centers):
    """(n, k), by direct differences."""
    X = wide(X)
    with np.errstate(over="ignore"):
        return np.stack([((X - center) ** 2).sum(axis=1) for center in wide(centers)], axis=1)


def nearest(X, centers):
    return squared_distances(X, centers).argmin(axis=1)


def costs(X, centers, labels):
    return ((wide(X) - wide(centers)[labels]) ** 2).sum(axis=1)


def inertia(X, centers, labels, weights=1):
    return math.fsum(costs(X, centers, labels) * weights)


def means(X, labels, weights=None):
    """The means of clusters that all have members."""
    weights = np.ones(len(X)) if weights is None else wide(weights)
    groups = [labels == j for j in range(labels.max() + 1)]
    return np.array([_mean(wide(X[rows]), weights[rows]) for rows in groups])


def _mean(X, weights):
    return [math.fsum(column * weights) / math.fsum(weights) for column in X.T]


def lloyd(X, centers, max_iter=300, weights=None):
    """(centres, labels, distortion) of a run in which no cluster empties."""
    distortion, previous = [], None
    for _ in range(max_iter):
        labels = nearest(X, centers)
        centers = means(X, labels, weights)
        distortion.append(inertia(X, centers, labels, 1 if weights is None else weights))
        if np.array_equal(labels, previous):
            break
        previous = labels
    return centers, nearest(X, centers), np.array(distortion)


def assert_nearest(X, centers, labels):
    """Labels are the oracle's, but for ties that float64's order of summation would decide."""
    table = squared_distances(X, centers)
    chosen, best = table[np.arange(len(table)), labels], table.min(axis=1)
    is_rounding = (chosen != best) & (chosen <= best * (1 + 2.0**-50))
    assert_array_equal(labels[~is_rounding], table.argmin(axis=1)[~is_rounding])


def assert_means(X, labels, centers, weights=None):
    """Centres are right to the rounding of their dtype, or of float64 sums of their rows."""
    error = np.abs(wide(centers) - means(X, labels, weights))
    size = means(np.abs(wide(X)), labels, weights).max(axis=1, keepdims=True)
    assert (error <= np.spacing(np.abs(centers)) + 1e-13 * size).all()


def assert_sound(X, result, weights=None):
    """What holds however a fit ended, if X has k distinct rows of positive weight."""
    k = len(result.centers)
    weights = np.ones(len(X)) if weights is None else wide(weights)
    assert np.isfinite(result.centers).all()
    assert_nearest(X, result.centers, result.labels)
    assert_array_equal(result.counts, np.bincount(result.labels, minlength=k))
    assert np.bincount(result.labels, weights, k).all()
    assert_allclose(result.inertia, inertia(X, result.centers, result.labels, weights), rtol=1e-11)
    assert result.distortion.shape == (result.n_iter,)


def assert_same_bits(result, other):
    for field in ("centers", "labels", "counts", "inertia", "distortion", "n_relocated"):
        assert_array_equal(getattr(result, field), getattr(other, field), field, strict=True)


def assert_same_partition(labels, other):
    """The same groups, under any numbering."""
    pairs = set(zip(labels.tolist(), other.tolist(), strict=True))
    assert len(pairs) == len(set(labels.tolist())) == len(set(other.tolist()))
