"""Moves a tally's moments to other anchors, so that the tallies of all shards can add up."""

from ..._data import Data
from ..._formulas import CANCELLATION
from ..._namespace import Array
from ..protocol import Tally


def about(data: Data, tally: Tally, anchors: Array) -> Tally | None:
    """The same partition's tally, in new arrays. None if too many of its bits would cancel."""
    xp = data.xp
    anchors = xp.astype(anchors, data.wide, copy=False)
    shifts = tally.anchors - anchors
    offsets = tally.offsets + tally.weights[:, None] * shifts
    # sum w|x - b|^2 = sum w|x - a|^2 + (a - b) . (sum w(x - a) + sum w(x - b))
    scatter = tally.scatter + xp.sum(shifts * (tally.offsets + offsets), axis=1)
    # The algorithm sees only the moved moments, so it could not tell that they had cancelled.
    if bool(xp.any(tally.scatter > CANCELLATION * scatter)):
        return None
    return Tally(anchors, offsets, scatter, 1 * tally.weights, 1 * tally.members, 1 * tally.moved)
