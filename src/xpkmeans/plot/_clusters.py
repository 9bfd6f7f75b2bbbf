"""The rows in their clusters' colours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from .._api.assign import assign
from .._api.model import as_model
from .._input.frames import check_names
from .._ops.namespace import to_host
from ._map import map_of_clusters
from ._plane import DrawnRows, Plane
from ._style import axes_or_new, draw_centers, draw_rows, number_centers, palette

# A plane will do if this share of the rows lies nearest to their own centres in it.
_FAITHFUL_SHARE = 0.7
_MOST_MAPPED = 500
_COLOUR_NAMES = ("r", "g", "b"), ("red", "green", "blue")


def clusters(
    X: Any,
    result: Any,
    *,
    columns: Sequence[int | str] | None = None,
    metric: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows of X in the colours of their clusters, with numbered centres.

    `result` is that of `kmeans`, or a fitted estimator. `columns` picks two, by name or index.
    Otherwise more than two are projected so that the clusters lie apart. Under the fit's `metric`
    "cosine", the rows are drawn at unit length, as their centres are.

    >>> X = [[0, 0], [0, 1], [5, 5], [5, 6]]
    >>> clusters(X, kmeans(X, 2)).get_title()
    '2 clusters, inertia 1'
    """
    if (model := as_model(result)) is None:
        raise TypeError(
            f"result is a {type(result).__name__}; pass that of kmeans, or an estimator"
        )
    check_names(X, model.columns)
    sample, centers = DrawnRows(X, metric or model.metric, model.columns), to_host(model.centers)
    if model.labels is None:
        labels = assign(sample.rows, centers)[0]
    elif sample.n == model.labels.shape[0]:
        labels = sample.of(model.labels)
    else:
        raise ValueError(
            f"X has {sample.n} rows and the result {model.labels.shape[0]} labels; "
            "pass the X that was clustered"
        )

    k, own = len(centers), _own_colours(sample, centers)
    plane = Plane(sample, columns, centers)
    dots, places, names = plane.dots, plane.project(centers), plane.names
    may_map = plane.is_projected and own is None and 3 < k <= _MOST_MAPPED
    if may_map and (assign(dots, places)[0] == labels).mean() < _FAITHFUL_SHARE:
        dots, places = map_of_clusters(sample.rows, centers, labels, plane)
        names = "a map of the clusters: neighbours lie together, but not to scale", ""
    ax, fills = axes_or_new(ax), "white" if own is None else own
    draw_rows(ax, dots, names, (palette(k) if own is None else own)[labels])
    if names != plane.names:
        ax.set(xticks=[], yticks=[])
    draw_centers(ax, places, fills)
    number_centers(ax, places, fills)
    inertia = getattr(result, "inertia", getattr(result, "inertia_", None))
    ax.set_title(f"{k} clusters" + ("" if inertia is None else f", inertia {inertia:.4g}"))
    return ax


def _own_colours(sample: DrawnRows, centers: NDArray[Any]) -> NDArray[Any] | None:
    """The centres as colours, if the rows look like pixels: three values to 1, or whole to 255."""
    rows, names = sample.rows, sample.columns and tuple(name.lower() for name in sample.columns)
    if (
        rows.shape[1] != 3
        or not isinstance(rows, np.ndarray)
        or names not in (None, *_COLOUR_NAMES)
    ):
        return None
    top = 1 if rows.max() <= 1 else 255
    is_pixels = rows.min() >= 0 and rows.max() <= top and (top == 1 or (rows % 1 == 0).all())
    return np.clip(centers.astype(float) / top, 0, 1) if is_pixels else None
