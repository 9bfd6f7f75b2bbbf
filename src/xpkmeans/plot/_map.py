"""A map of clusters that no plane can separate.

The centres are laid out by stress majorisation (de Leeuw, 1977) with most weight on near pairs.
A row lies around its centre, and is drawn towards its second centre by as much as it is in doubt.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._api.assign import assign
from ._plane import Plane

_ITERATIONS = 150
_LOCALITY = 4
# A cluster's typical row lies this share of the way to the next centre on the map.
_RADIUS = 0.2


def map_of_clusters(
    rows: Any, centers: NDArray[Any], labels: NDArray[Any], plane: Plane
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The places of the rows, and of the centres."""
    centers, flat = centers.astype(float), plane.project(centers)
    gaps = _distances(centers)
    places = _lay_out(gaps, flat)
    room = np.partition(_distances(places), 1)[:, 1]

    offsets = plane.dots - flat[labels]
    squares = np.bincount(labels, (offsets**2).sum(axis=1)) / np.bincount(labels).clip(1)
    offsets *= (_RADIUS * room[labels] / np.sqrt(squares[labels]).clip(1e-300))[:, None]
    ranked, costs = assign(rows, centers, n_nearest=2)
    rivals = np.where(ranked[:, 0] == labels, ranked[:, 1], ranked[:, 0])
    doubts = 1 - np.diff(costs)[:, 0] / (gaps[labels, rivals] ** 2).clip(1e-300)
    ways = places[rivals] - places[labels]
    ways *= (room[labels] / np.hypot(*ways.T).clip(1e-300))[:, None]
    dots = places[labels] + offsets + ways * doubts.clip(0, 1)[:, None] ** 2 / 3
    for label in np.unique(labels):
        places[label] = dots[labels == label].mean(axis=0)
    return dots, places


def _distances(points: NDArray[Any]) -> NDArray[Any]:
    points = points - points.mean(axis=0)
    products = points @ points.T
    squares = np.diag(products)
    distances: NDArray[Any] = np.sqrt((squares[:, None] + squares - 2 * products).clip(0))
    return distances


def _lay_out(gaps: NDArray[Any], start: NDArray[Any]) -> NDArray[Any]:
    """A centre's r-th neighbour should lie sqrt(r) away, which gives every cluster equal room."""
    ranks = gaps.argsort(axis=1).argsort(axis=1)
    targets = np.sqrt(np.maximum(np.sqrt(ranks * ranks.T), 1))
    weights = targets**-_LOCALITY * (1 - np.eye(len(gaps)))
    solve = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, hermitian=True)
    jitter = np.random.default_rng(0).normal(0, 1e-3, start.shape)
    places: NDArray[Any] = start / (abs(start).max() or 1) + jitter
    for _ in range(_ITERATIONS):
        pulls = weights * targets / _distances(places).clip(1e-9)
        places = solve @ (pulls.sum(axis=1, keepdims=True) * places - pulls @ places)
    return places
