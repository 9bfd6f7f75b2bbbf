"""Keeps the centres of spherical k-means at unit length."""

from .._data import Data
from .._formulas import direction
from .._namespace import Array


def onto_sphere(data: Data, points: Array, fallback: Array) -> Array:
    """The points' directions, or `fallback` where they have none."""
    xp = data.xp
    points, fallback = (xp.astype(each, data.wide, copy=False) for each in (points, fallback))
    lengths = xp.sqrt(xp.sum(points * points, axis=1, keepdims=True))
    return direction(xp.where, points, lengths, fallback, data.epsilons)
