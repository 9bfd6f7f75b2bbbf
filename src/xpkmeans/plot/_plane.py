"""A sample of the rows, and the plane in which to draw them."""

from typing import Any

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

from .._boundary.arrays import as_matrix
from .._namespace import Array, namespace, on_device_of, to_host

# More dots than this only cover each other, and slow the drawing down.
_MOST_DOTS = 20_000
_MOST_VALUES = 1 << 23
_POWER_ITERATIONS = 8


class Plane:
    """One column lies along a line, two stay as they are, and more go on their principal axes."""

    def __init__(self, X: Any) -> None:
        X = as_matrix("X", X)
        self.n, d = X.shape
        rng = np.random.default_rng(0)
        count = min(self.n, _MOST_DOTS, max(_MOST_VALUES // d, 1000))
        self._rows = rng.choice(self.n, count, replace=False)
        sample = self.sample(X).astype(np.float64)
        self._origin, self._axes, self.names = np.zeros(d), np.eye(d, 2), ("column 0", "column 1")
        if d == 1:
            self.names = ("column 0", "")
        elif d > 2:
            self._origin = sample.mean(axis=0)
            self._axes = _principal_axes(sample - self._origin, rng)
            self.names = ("principal axis 1", "principal axis 2")
        self.dots = self.project(sample)

    def sample(self, per_row: Array) -> NDArray[Any]:
        """The drawn rows' entries. Only they leave the device."""
        xp = namespace(per_row)
        with on_device_of(per_row):
            rows = xp.asarray(self._rows, device=compat.device(per_row))
            sample: NDArray[Any] = to_host(xp.take(per_row, rows, axis=0))
        return sample

    def project(self, points: Array) -> NDArray[np.float64]:
        projected: NDArray[np.float64] = (to_host(points) - self._origin) @ self._axes
        return projected


def _principal_axes(centred: NDArray[np.float64], rng: np.random.Generator) -> NDArray[Any]:
    """By block power iteration: a whole SVD of wide rows takes seconds."""
    centred = centred / (np.abs(centred).max() or 1)
    basis: NDArray[Any] = rng.normal(size=(centred.shape[1], 8))
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    flat = centred @ basis
    axes: NDArray[Any] = basis @ np.linalg.eigh(flat.T @ flat)[1][:, :-3:-1]
    return axes
