"""From a tally to the clusters' means and their sums of squares."""

from typing import NamedTuple

from .._engines.protocol import Engine, Tally
from .._namespace import Array, to_host

# Moments about a far anchor cancel. They are taken again once this ratio of their size is lost.
_CANCELLATION = 2.0**8
# Every retake gains some 40 bits, so this many cross the whole range of float64.
_MAX_RETAKES = 60


class Draft(NamedTuple):
    """An update that is still on the device."""

    tally: Tally
    centers: Array
    errors: Array
    report: Array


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


def draft(engine: Engine, tally: Tally) -> Draft:
    """The device's half of an update. It reads nothing, so an engine can record and replay it."""
    data, xp = engine.data, engine.data.xp
    is_empty = xp.astype(tally.members == 0, data.wide)
    weights = (tally.weights + is_empty)[:, None]
    centers = xp.astype(tally.anchors + tally.offsets / weights, data.dtype, copy=False)
    rounded = xp.astype(centers, data.wide, copy=False)
    shifts = rounded - tally.anchors
    # sum w|x - c|^2 = sum w|x - a|^2 - (c - a) . (2 sum w(x - a) - W (c - a))
    errors = tally.scatter - xp.sum(shifts * (2 * tally.offsets - weights * shifts), axis=1)
    # A mean need only be accurate relative to its own size and its cluster's spread.
    magnitude = errors + tally.weights * xp.sum(rounded * rounded, axis=1)
    is_blurred = xp.astype(tally.scatter > _CANCELLATION * magnitude, data.wide)
    columns = xp.concat((errors, tally.scatter, is_blurred, is_empty))
    totals = xp.sum(xp.reshape(columns, (4, -1)), axis=1)
    return Draft(tally, centers, errors, xp.concat((totals, tally.moved[None])))


def settle(engine: Engine, pending: Draft) -> Update:
    """Read a draft's report: one small read, unless the moments must be taken again."""
    xp = engine.data.xp
    distortion, scatter, n_blurred, n_empty, n_moved = to_host(pending.report).tolist()
    for _ in range(_MAX_RETAKES):
        if not n_blurred and scatter <= _CANCELLATION * distortion:
            break
        anchors = xp.asarray(pending.centers, copy=True)
        pending = draft(engine, engine.adopt(engine.labels, anchors))
        distortion, scatter, n_blurred, _, _ = to_host(pending.report).tolist()
    centers = xp.asarray(pending.centers, copy=True)  # a replay overwrites the draft
    return Update(
        pending.tally, centers, pending.errors, max(distortion, 0.0), int(n_empty), int(n_moved)
    )


def adopt(engine: Engine, labels: Array, anchors: Array) -> Update:
    """The update for given labels. `anchors` should lie near their clusters."""
    return settle(engine, draft(engine, engine.adopt(labels, anchors)))
