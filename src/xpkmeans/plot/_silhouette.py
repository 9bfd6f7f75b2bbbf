"""Rousseeuw's picture of the silhouettes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._api.evaluate import Report, evaluate
from ._style import axes_or_new, palette

_MOST_NAMED = 30
# The gaps between the clusters take this share of the rows' height.
_GAPS = 0.15


def silhouette(report: Any, result: Any = None, *, ax: Axes | None = None) -> Axes:
    """Each cluster's silhouettes in order, and their overall mean as a line.

    It takes a report of `evaluate`, or what `evaluate` takes: X, and a result or an estimator.

    >>> X = [[0], [2], [10], [12]]
    >>> silhouette(X, kmeans(X, 2)).get_title()
    'mean silhouette 0.798'
    """
    if not isinstance(report, Report):
        if result is None:
            raise TypeError(
                "silhouette needs the rows too: pass (X, result), or evaluate(X, result)"
            )
        report = evaluate(report, result)
    ax, sizes = axes_or_new(ax), np.array([cluster.size for cluster in report.clusters])
    starts = np.cumsum(sizes) - sizes + np.arange(len(sizes)) * _GAPS * sizes.mean()
    for place, colour in enumerate(palette(len(sizes))):
        values = np.sort(report.row_silhouettes[report.row_clusters == place])[::-1]
        edges = starts[place] + np.linspace(0, sizes[place], len(values) + 1)
        ax.fill_betweenx(edges, np.append(values, 0), step="post", color=colour, linewidth=0)
    ax.axvline(report.silhouette, color="black", linestyle="--", linewidth=1)
    named = slice(None, None, -(-len(sizes) // _MOST_NAMED))
    ax.set_yticks((starts + sizes / 2)[named], [str(one.label) for one in report.clusters[named]])
    error = f" ± {report.silhouette_error:.3f}" if report.silhouette_error else ""
    ax.set(xlabel="silhouette", ylabel="cluster", ylim=(starts[-1] + sizes[-1], 0))
    ax.set_title(f"mean silhouette {report.silhouette:.3f}{error}")
    return ax
