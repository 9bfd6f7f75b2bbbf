"""From a tally to the clusters' means and their sums of squares."""

from typing import NamedTuple

from .._data import Data
from .._engines.protocol import Engine, Tally
from .._namespace import Array, to_host

# Moments about a far anchor cancel. They are taken again once this ratio of their size is lost.
_CANCELLATION = 2.0**8
# Every retake gains some 40 bits, so this many cross the whole range of float64.
_MAX_RETAKES = 60
# A mean of unit rows that is shorter than this many rounding errors points nowhere.
_NO_LENGTH = 64


class Review(NamedTuple):
    errors: Array
    report: Array
    """The few numbers that the host reads: five, each for every problem in turn."""


class Update(NamedTuple):
    """A partition's means, and what the host needs to know about it."""

    tally: Tally
    centers: Array
    """(k, d): the means, rounded to the dtype of centres. An empty cluster keeps its anchor."""
    errors: Array
    """(k,): each cluster's sum of squares about its centre."""
    distortion: float
    n_empty: int
    n_moved: int


def means(data: Data, tally: Tally, before: Array) -> Array:
    """The best centres for the tally's partition, to follow the centres `before`."""
    xp = data.xp
    centers = (
        tally.anchors + tally.offsets / xp.where(tally.members > 0, tally.weights, 1.0)[:, None]
    )
    if data.is_spherical:
        lengths = xp.sqrt(xp.sum(centers * centers, axis=1, keepdims=True))
        # Where the rows cancel, all directions are as good, so the centre stays.
        has_direction = (lengths > _NO_LENGTH * xp.finfo(data.wide).eps) & (
            tally.members[:, None] > 0
        )
        before = xp.astype(before, data.wide, copy=False)
        centers = xp.where(has_direction, centers / xp.where(has_direction, lengths, 1.0), before)
    return xp.astype(centers, data.dtype, copy=False)


def review(data: Data, tally: Tally, centers: Array) -> Review:
    xp = data.xp
    centers = xp.astype(centers, data.wide, copy=False)
    shifts = centers - tally.anchors
    # sum w|x - c|^2 = sum w|x - a|^2 - (c - a) . (2 sum w(x - a) - W (c - a))
    savings = shifts * (2 * tally.offsets - tally.weights[:, None] * shifts)
    errors = tally.scatter - xp.sum(savings, axis=1)
    # A mean need only be accurate relative to its own size and its cluster's spread.
    magnitude = errors + tally.weights * xp.sum(centers * centers, axis=1)
    flags = xp.concat((tally.scatter > _CANCELLATION * magnitude, tally.members == 0))
    columns = xp.concat((errors, tally.scatter, xp.astype(flags, data.wide)))
    totals = xp.sum(xp.reshape(columns, (4 * data.n_problems, -1)), axis=1)
    return Review(errors, xp.concat((totals, xp.reshape(tally.moved, (-1,)))))


def settle(engine: Engine, tally: Tally, centers: Array, verdict: Review) -> Update:
    """Read a review: one small read, unless the moments must be taken again."""
    distortion, scatter, n_blurred, n_empty, n_moved = to_host(verdict.report).tolist()
    for _ in range(_MAX_RETAKES):
        if not n_blurred and scatter <= _CANCELLATION * distortion:
            break
        tally, centers, verdict = _take(engine, engine.labels, centers)
        distortion, scatter, n_blurred, _, _ = to_host(verdict.report).tolist()
    return Update(tally, centers, verdict.errors, max(distortion, 0.0), int(n_empty), int(n_moved))


def adopt(engine: Engine, labels: Array, anchors: Array) -> Update:
    """The update for given labels. `anchors` should lie near their clusters."""
    return settle(engine, *_take(engine, labels, anchors))


def _take(engine: Engine, labels: Array, anchors: Array) -> tuple[Tally, Array, Review]:
    tally = engine.adopt(labels, anchors)
    centers = means(engine.data, tally, anchors)
    return tally, centers, review(engine.data, tally, centers)
