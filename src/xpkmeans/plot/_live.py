"""The centres as they move during a fit."""

import time
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from .._algorithm.monitor import Iteration
from .._api.result import KMeansResult
from .._ops.namespace import Array
from ._plane import DrawnRows, Plane
from ._style import axes_or_new, draw_centers, draw_rows, number_centers, palette

_NOTEBOOK_BACKENDS = "inline", "ipympl", "widget"


class Live:
    """A `callback` for `kmeans` that shows the centres moving over X, on its `ax`.

    It animates in a window or in a Jupyter notebook, and ends on the clusters of the winning start.

    >>> X = [[0, 0], [0, 1], [5, 5], [5, 6]]
    >>> result = kmeans(X, 2, callback=Live(X))
    """

    def __init__(
        self,
        X: Any,
        *,
        columns: Sequence[int | str] | None = None,
        metric: str = "euclidean",
        ax: Axes | None = None,
        pause: float = 0.1,
    ) -> None:
        """Where it is seen, each iteration stays up for `pause` seconds."""
        self._sample, self._pause, self.ax = DrawnRows(X, metric), pause, axes_or_new(ax)
        self._plane = Plane(self._sample, columns, None)
        self._rows = draw_rows(self.ax, self._plane.dots, self._plane.names, "0.7")
        self._centers: PathCollection | None = None
        self._output: Any = None

    def __call__(self, step: Iteration) -> None:
        self._move(step.centers, step.iteration + 1, f"distortion {step.distortion:.4g}")
        self._rows.set_color("0.7")
        self._show(self._pause)

    def show_result(self, result: KMeansResult) -> None:
        """`kmeans` calls this once it has ended."""
        self._move(result.centers, result.n_iter, f"inertia {result.inertia:.4g}")
        if result.labels.shape[0] == self._sample.n:
            colours = palette(result.centers.shape[0])[self._sample.of(result.labels)]
            self._rows.set_color(list(colours))
        number_centers(self.ax, self._plane.project(result.centers))
        self._show(0)

    def _move(self, centers: Array, iteration: int, figure: str) -> None:
        places = self._plane.project(centers)
        self._centers = self._centers or draw_centers(self.ax, places)
        self._centers.set_offsets(places)
        for number in list(self.ax.texts):
            number.remove()
        self.ax.set_title(f"iteration {iteration}, {figure}")

    def _show(self, pause: float) -> None:
        figure: Any = self.ax.get_figure().figure  # type: ignore[union-attr]
        if any(name in mpl.get_backend() for name in _NOTEBOOK_BACKENDS):
            from IPython.display import DisplayHandle

            if self._output is None:
                self._output = DisplayHandle()
                self._output.display(figure)
                plt.close(figure)  # or the cell would show it again at its end
            else:
                self._output.update(figure)
            time.sleep(pause)
        elif figure.canvas.required_interactive_framework:
            plt.pause(max(pause, 1e-3))  # a pause of 0 would never end
