"""Keeps the centres of spherical k-means at unit length."""

from .._data import Data
from .._namespace import Array

UNIT_ROUNDINGS = 2
"""A length within this many rounding errors of 1 is left alone, so a row can be its own centre."""
# A mean of unit rows that is shorter than this many rounding errors points nowhere.
_NO_LENGTH = 64


def onto_sphere(data: Data, points: Array, fallback: Array) -> Array:
    """The points' directions. Where rows cancel all are as good, so `fallback` is taken."""
    xp = data.xp
    points = xp.astype(points, data.wide, copy=False)
    lengths = xp.sqrt(xp.sum(points * points, axis=1, keepdims=True))
    has_direction = lengths > _NO_LENGTH * float(xp.finfo(data.wide).eps)
    is_unit = xp.abs(lengths - 1) <= UNIT_ROUNDINGS * float(xp.finfo(data.dtype).eps)
    directions = points / xp.where(has_direction & ~is_unit, lengths, 1.0)
    return xp.where(has_direction, directions, xp.astype(fallback, data.wide, copy=False))
