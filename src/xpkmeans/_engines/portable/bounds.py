"""Hamerly's bounds (2010), for one problem in NumPy. A device would wait for the list of rows."""

import numpy as np

from ..._ops.namespace import Array, chunks, squared_lengths
from .filter import Filter

# With more of the rows in doubt, picking them out takes longer than searching them all.
_MOST_PICKED = 0.6
# Margins are updated in blocks of this many rows, so that the temporaries stay in cache.
_CACHED_ROWS = 1 << 13
# Drifts are rounded up for float64's error, and for differences whose squares underflow.
_ROUND_UP, _LEAST_DRIFT = 1 + 2.0**-30, 2.0**-500


class Margins:
    """For each row, the least by which any other centre is farther than its own."""

    def __init__(self, search: Filter, n: int) -> None:
        self._filter, self._margins = search, np.empty(n)
        self._centers: Array = None

    def nearest(self, centers: Array, labels: Array, room: int) -> Array:
        """New labels. `labels` are those of the last call, but for rows given to `drop`."""
        before, self._centers, rows = self._centers, None, None  # Ctrl-C must leave no margins
        centers = centers.astype(np.float64)
        if before is not None:
            drifts = np.sqrt(squared_lengths(centers - before)) * _ROUND_UP + _LEAST_DRIFT
            drifts += _largest_of_others(drifts)
            for part in chunks(len(labels), _CACHED_ROWS):
                # Labels are in range, and "wrap" spares NumPy the check.
                self._margins[part] -= drifts.take(labels[part], mode="wrap")
            (rows,) = np.nonzero(self._margins <= 0)
        if rows is None or len(rows) > _MOST_PICKED * len(labels):
            labels = self._filter.nearest(centers, room, None, self._margins)
        elif len(rows):
            labels = labels.copy()
            labels[rows] = self._filter.nearest(centers, room, rows, self._margins)
        self._centers = centers
        return labels

    def drop(self, rows: Array) -> None:
        """Forget what is known of rows that were given other labels."""
        self._margins[rows] = 0


def _largest_of_others(values: Array) -> Array:
    first = values.argmax()
    others = np.full(len(values), values[first])
    others[first] = np.delete(values, first).max(initial=0)
    return others
