"""Which k stands out, among fits for several.

No one score names the true k of all well-separated data: the silhouette prefers a few far groups to
their parts. And each is best at some k even for noise. So a k stands out only if rows are sparse at
its borders. Among those, the largest that has the best silhouette or a sharp elbow wins.
"""

import math
from typing import NamedTuple

import numpy as np

from .._engines.base import Engine
from .._ops.csr import take_rows
from .._ops.namespace import Array, to_host
from .._ops.per_row import draw, spaced
from .scores import Dispersion, calinski_harabasz, davies_bouldin, measure_dispersion
from .silhouette import EXACT_ROWS, Partition, silhouettes_of

# Every k is judged by the silhouettes of the same rows, so that their noise cancels.
_SILHOUETTE_ROWS = 1500
# Densities are counts in a ball that holds this share of a cluster when it is put at the centre.
_BALL_SHARE = 0.3
# Borders are clear if they have at most this share of the density at the centres: on average, and
# for an elbow in each cluster. Uniform noise has about 1.
_CLEAR_BORDERS, _CLEAR_BORDER = 0.5, 0.4
# At a sharp elbow, a centre saves this many times as much as one after it.
_SHARP_ELBOW = 2


class Scores(NamedTuple):
    """How good the fit for one k is. All but `inertia` are NaN if it has one cluster."""

    inertia: float
    silhouette: float
    calinski_harabasz: float
    davies_bouldin: float
    border_density: float
    """The density of rows at the clusters' borders, as a share of that at their centres."""
    worst_border: float
    """The same for the cluster where it is highest."""


class Jury:
    """The rows that judge every k."""

    def __init__(self, engine: Engine, rng: np.random.Generator) -> None:
        data, n = engine.data, engine.data.X.shape[0]
        size = min(n, EXACT_ROWS)
        if data.weights is not None:
            rows = draw(data, None, spaced(data, rng, size))
        else:
            rows = data.put(np.sort(rng.choice(n, size, replace=False)))
        is_whole = size == n and data.is_in_memory and data.weights is None
        self._engine = engine if is_whole else engine.subset(take_rows(data, rows), None)
        self._rows = np.sort(rng.choice(size, min(size, _SILHOUETTE_ROWS), replace=False))

    def score(self, centers: Array, inertia: float) -> Scores:
        engine, labels = self._engine, self._engine.nearest(centers)
        dispersion = measure_dispersion(engine, labels, centers)
        if not 1 < np.count_nonzero(dispersion.sizes) < labels.shape[0]:
            return Scores(inertia, *[math.nan] * 5)
        values = silhouettes_of(engine, Partition(labels, to_host(labels), dispersion), self._rows)
        indexes = calinski_harabasz(dispersion), davies_bouldin(engine.data, dispersion)
        borders = _border_densities(engine, labels, dispersion)[dispersion.sizes > 0]
        return Scores(
            inertia, float(values.mean()), *indexes, *map(float, (borders.mean(), borders.max()))
        )


def _border_densities(engine: Engine, labels: Array, dispersion: Dispersion) -> Array:
    """For each cluster: the density half way to the next, as a share of that at its mean."""
    xp, means, sizes, own = engine.data.xp, dispersion.means, dispersion.sizes, to_host(labels)
    rivals = engine.subset(means, None).rank(means, 2)[0][:, 1]
    borders = (means + xp.take(means, rivals, axis=0)) / 2
    # A row pulls its mean towards itself, which in many columns makes any border look clear.
    leeway = (sizes / np.maximum(sizes - 1, 1))[own]
    to_mean, to_border = (to_host(engine.costs(points, labels)) for points in (means, borders))
    to_mean, to_border = to_mean * leeway**2, to_border * leeway
    counts = np.ceil(_BALL_SHARE * sizes)
    edges = (np.cumsum(sizes) - sizes + counts - 1).astype(int)
    radii = to_mean[np.lexsort((to_mean, own))[edges]]
    # Half of the ball at the border is the cluster's. One more row guards against chance.
    return (2 * np.bincount(own, to_border <= radii[own], len(sizes)) + 1) / counts.clip(1)


def standing_out(scores: dict[int, Scores]) -> int | None:
    """`scores` is in ascending order of k."""
    clear = [k for k, one in scores.items() if one.border_density <= _CLEAR_BORDERS]
    candidates = [max(clear, key=lambda k: scores[k].silhouette)] if clear else []
    ks = list(scores)
    savings = -np.diff([one.inertia for one in scores.values()]) / np.diff(ks)
    for k, before, after in zip(ks[1:], savings, savings[1:], strict=False):
        if before > _SHARP_ELBOW * abs(after) and scores[k].worst_border <= _CLEAR_BORDER:
            candidates.append(k)
    return max(candidates, default=None)
