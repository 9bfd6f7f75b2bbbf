"""Figures along a fit, and against k."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._api.choose import Choice, choose_k
from ._style import axes_or_new


def distortion(result: Any, *, ax: Axes | None = None) -> Axes:
    """The distortion after each iteration, of a result or a fitted `KMeans`.

    >>> ax = distortion(kmeans([[0], [2], [10], [12]], 2))
    """
    history = getattr(result, "distortion", getattr(result, "distortion_", None))
    if history is None:
        raise ValueError(
            f"this {type(result).__name__} has no history; pass a result, or a fitted KMeans"
        )
    return _draw_curve(ax, range(1, len(history) + 1), history, "iteration", "distortion")


def elbow(
    X: Any, ks: Iterable[int] | None = None, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """The inertia for each k. A good k is where it bends.

    It takes a choice of `choose_k`, or the arguments for one.

    >>> ax = elbow([[0], [2], [10], [12]], range(1, 4), random_state=0)
    """
    found = X if isinstance(X, Choice) else choose_k(X, ks, **options)  # type: ignore[arg-type]
    return _draw_scores(ax, found, "inertia")


def choice(choice: Choice, *, ax: Axes | None = None) -> Axes:
    """The silhouette and the inertia for each k of `choose_k`, and the k that stands out.

    >>> X = [[first + step] for first in (0, 200) for step in range(20)]
    >>> choice(choose_k(X, range(2, 5))).get_title()
    'k=2 stands out'
    """
    ax = _draw_scores(ax, choice, "silhouette")
    ax.yaxis.label.set_color(ax.lines[0].get_color())
    right = ax.twinx()
    right.plot(list(choice.scores), [one.inertia for one in choice.scores.values()], color="0.6")
    right.set_ylabel("inertia", color="0.45")
    return ax


def _draw_scores(ax: Axes | None, choice: Choice, name: str) -> Axes:
    values = [getattr(one, name) for one in choice.scores.values()]
    ax = _draw_curve(ax, list(choice.scores), values, "k", name)
    if choice.k is not None:
        ax.axvline(choice.k, color="black", linestyle="--", linewidth=1)
    ax.set_title(choice.verdict)
    return ax


def _draw_curve(ax: Axes | None, x: Any, y: Any, x_name: str, y_name: str) -> Axes:
    ax = axes_or_new(ax)
    ax.plot(x, y, marker="o", markersize=4)
    ax.set(xlabel=x_name, ylabel=y_name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax
