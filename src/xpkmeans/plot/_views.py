"""Rows and centres in a plane: at the end of a fit, and live during it."""

from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import hsv_to_rgb
from numpy.typing import NDArray

from .._algorithm.monitor import Iteration
from .._api.result import KMeansResult
from ._plane import Plane

_GOLDEN_TURN = 0.381966  # successive hues stay far apart, however many follow


def clusters(
    X: Any, result: KMeansResult, *, metric: str = "euclidean", ax: Axes | None = None
) -> Axes:
    """The rows of X in the colours of their clusters, with the centres, on equal axes.

    With `metric="cosine"`, the rows are drawn at unit length, as their centres are.

    >>> X = [[0, 0], [0, 1], [5, 5], [5, 6]]
    >>> clusters(X, kmeans(X, 2)).get_title()
    '2 clusters, inertia 1'
    """
    plane, k = Plane(X, metric), result.centers.shape[0]
    if plane.n != result.labels.shape[0]:
        raise ValueError(
            f"X has {plane.n} rows and the result {result.labels.shape[0]} labels; "
            "pass the X that was clustered"
        )
    ax = _draw_rows(ax, plane, _palette(k)[plane.sample(result.labels)])
    _draw_centers(ax, plane.project(result.centers))
    ax.set_title(f"{k} clusters, inertia {result.inertia:.4g}")
    return ax


class Live:
    """A `callback` for `kmeans` that shows the centres moving over X, on its `ax`.

    >>> X = [[0, 0], [0, 1], [5, 5], [5, 6]]
    >>> result = kmeans(X, 2, callback=Live(X))
    """

    def __init__(
        self, X: Any, *, metric: str = "euclidean", ax: Axes | None = None, pause: float = 0.1
    ) -> None:
        """In a window, each iteration stays up for `pause` seconds."""
        self._plane, self._pause = Plane(X, metric), pause
        self.ax = _draw_rows(ax, self._plane, "0.7")
        self._centers: PathCollection | None = None

    def __call__(self, step: Iteration) -> None:
        centers = self._plane.project(step.centers)
        if self._centers is None:
            self._centers = _draw_centers(self.ax, centers)
        self._centers.set_offsets(centers)
        self.ax.set_title(f"iteration {step.iteration + 1}, distortion {step.distortion:.4g}")
        if self.ax.figure.canvas.required_interactive_framework:
            plt.pause(max(self._pause, 1e-3))  # a pause of 0 would never end


def _draw_rows(ax: Axes | None, plane: Plane, colours: Any) -> Axes:
    ax = ax or plt.subplots(layout="constrained")[1]
    size = np.clip(20_000 / len(plane.dots), 2, 16)
    ax.scatter(plane.dots[:, 0], plane.dots[:, 1], s=size, color=colours, linewidths=0)
    ax.set(xlabel=plane.names[0], ylabel=plane.names[1])
    ax.set_aspect("equal", adjustable="datalim")
    return ax


def _draw_centers(ax: Axes, centers: NDArray[np.float64]) -> PathCollection:
    size = np.clip(2000 / len(centers), 8, 70)
    return ax.scatter(
        centers[:, 0], centers[:, 1], s=size, color="black", edgecolors="white", linewidths=0.7
    )


def _palette(k: int) -> NDArray[Any]:
    index = np.arange(k)
    if k <= 10:
        return np.asarray(mpl.colormaps["tab10"](index))
    return hsv_to_rgb(np.c_[index * _GOLDEN_TURN % 1, 0.8 - index % 3 / 7, 0.95 - index % 2 / 5])
