"""Sums of squares: along a fit, and against k."""

from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._api.kmeans import kmeans
from .._api.result import KMeansResult


def distortion(result: KMeansResult, *, ax: Axes | None = None) -> Axes:
    """The distortion after each iteration.

    >>> ax = distortion(kmeans([[0], [2], [10], [12]], 2))
    """
    return _draw_curve(
        ax, range(1, result.n_iter + 1), result.distortion, "iteration", "distortion"
    )


def elbow(X: Any, ks: Iterable[int], *, ax: Axes | None = None, **options: Any) -> Axes:
    """The inertia of `kmeans(X, k, **options)` for each of `ks`. A good k is where it bends.

    >>> ax = elbow([[0], [2], [10], [12]], range(1, 4), random_state=0)
    """
    ks = sorted(ks)
    return _draw_curve(ax, ks, [kmeans(X, k, **options).inertia for k in ks], "k", "inertia")


def _draw_curve(ax: Axes | None, x: Any, y: Any, x_name: str, y_name: str) -> Axes:
    ax = ax or plt.subplots(layout="constrained")[1]
    ax.plot(x, y, marker="o", markersize=4)
    ax.set(xlabel=x_name, ylabel=y_name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax
