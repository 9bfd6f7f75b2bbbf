"""What the pictures share: their axes, colours, dots and centres."""

from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import hsv_to_rgb
from numpy.typing import NDArray

_GOLDEN_TURN = 0.381966  # successive hues stay far apart, however many follow
# Axes keep equal scales, and so true distances, unless one spread is this many times the other.
_UNEQUAL_SPREADS = 5
_MOST_NUMBERED = 100


def axes_or_new(ax: Axes | None) -> Axes:
    return ax or plt.subplots(layout="constrained")[1]


def palette(k: int) -> NDArray[Any]:
    index = np.arange(k)
    if k <= 10:
        return np.asarray(mpl.colormaps["tab10"](index))
    return hsv_to_rgb(np.c_[index * _GOLDEN_TURN % 1, 0.8 - index % 3 / 7, 0.95 - index % 2 / 5])


def draw_rows(ax: Axes, dots: NDArray[Any], names: tuple[str, str], colours: Any) -> PathCollection:
    size = np.clip(20_000 / len(dots), 2, 16)
    drawn = ax.scatter(dots[:, 0], dots[:, 1], s=size, color=colours, linewidths=0)
    ax.set(xlabel=names[0], ylabel=names[1])
    least, most = sorted(np.ptp(dots, axis=0))
    if most <= _UNEQUAL_SPREADS * least:
        ax.set_aspect("equal", adjustable="datalim")
    return drawn


def draw_centers(ax: Axes, centers: NDArray[Any], colours: Any = "white") -> PathCollection:
    size = np.clip(6000 / len(centers), 130, 200) if len(centers) <= _MOST_NUMBERED else 10
    style: dict[str, Any] = {"color": colours, "edgecolors": "black", "linewidths": 0.7}
    return ax.scatter(centers[:, 0], centers[:, 1], s=size, **style)


def number_centers(ax: Axes, centers: NDArray[Any], colours: Any = "white") -> None:
    if len(centers) > _MOST_NUMBERED:
        return
    is_dark = mpl.colors.to_rgba_array(colours) @ (0.3, 0.6, 0.1, 0) < np.full(len(centers), 0.5)
    size = 8 if len(centers) <= 30 else 6.5
    for number, ((x, y), on_dark) in enumerate(zip(centers, is_dark, strict=True)):
        colour = "white" if on_dark else "black"
        ax.text(x, y, str(number), ha="center", va="center_baseline", size=size, color=colour)
