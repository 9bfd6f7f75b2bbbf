"""Orders the centres so that those in a group tend to be ruled out together."""

import numpy as np

from ..._namespace import Array, squared_lengths
from .frames import Frames
from .simd.memory import round_up
from .tuning import LANDMARKS, SPLIT_ROUNDS


@np.errstate(all="ignore")  # any order will do for extreme values
def group_alike(centers: Array, frames: Frames, group_size: int) -> Array:
    """Labels in an order whose groups hold centres at like distances from the sampled rows.

    With few columns that means neighbours. With many, where nothing has close neighbours, it
    still parts the centres that are near most rows from those that are near none.
    """
    landmarks = frames.sample[:: -(-len(frames.sample) // LANDMARKS)]
    points, landmarks = (frames.roughly(each).astype(np.float32) for each in (centers, landmarks))
    # Unlike `@`, einsum wakes no BLAS threads, which would spin on the cores that we need.
    squares = np.einsum("ij,lj", points, -2 * landmarks)
    squares += squared_lengths(points)[:, None]
    squares += squared_lengths(landmarks)
    return _bisect(np.nan_to_num(np.sqrt(np.abs(squares)), posinf=0), group_size)


def _bisect(profiles: Array, group_size: int) -> Array:
    """Halves every run of rows that is longer than a group by 2-means, all runs at once."""
    labels, edges = np.arange(len(profiles)), np.array([0, len(profiles)])
    while (sizes := edges[1:] - edges[:-1]).max() > group_size:
        runs = np.repeat(np.arange(len(sizes)), sizes)
        middles = edges[:-1] + np.minimum(round_up(sizes // 2, group_size), sizes)
        is_high = np.arange(len(labels)) >= middles[runs]
        weights = np.where(
            is_high, 1 / (edges[1:] - middles)[runs], -1 / (middles - edges[:-1])[runs]
        )
        weights = weights.astype(np.float32)[:, None]
        directions = profiles[edges[:-1]] - profiles[edges[1:] - 1]
        for _ in range(SPLIT_ROUNDS):
            order = np.lexsort(
                (np.einsum("ij,ij->i", profiles, directions.take(runs, axis=0)), runs)
            )
            labels, profiles = labels[order], profiles.take(order, axis=0)
            directions = np.add.reduceat(profiles * weights, edges[:-1])
        edges = np.union1d(edges, middles)
    return labels
