"""Orders the centres so that those in a group tend to be ruled out together."""

import numpy as np

from ..._namespace import Array
from .filter import Frame, in_frame, squared_norms
from .simd.memory import round_up
from .tuning import LANDMARKS, SPLIT_ROUNDS


def group_alike(centers: Array, sample: Array, frame: Frame, group_size: int) -> Array:
    """Labels in an order whose groups hold centres at like distances from the rows of `sample`.

    With few columns that means neighbours. With many, where nothing has close neighbours, it
    still parts the centres that are near most rows from those that are near none.
    """
    points = in_frame(centers, frame)
    landmarks = in_frame(sample[:: -(-len(sample) // LANDMARKS)], frame)
    # Unlike `@`, einsum wakes no BLAS threads, which would spin on the cores that we need.
    products = np.einsum("ij,lj", points, landmarks)
    squares = squared_norms(points)[:, None] + squared_norms(landmarks) - 2 * products
    return _bisect(np.sqrt(np.abs(squares)), np.arange(len(centers)), group_size)


def _bisect(profiles: Array, labels: Array, group_size: int) -> Array:
    if len(labels) <= group_size:
        return labels
    half = round_up(len(labels) // 2, group_size)
    own = profiles[labels]
    direction = own[0] - own[-1]
    for _ in range(SPLIT_ROUNDS):
        order = np.argsort(np.einsum("ij,j", own, direction))
        low, high = order[:half], order[half:]
        direction = own[high].mean(axis=0) - own[low].mean(axis=0)
    return np.concatenate([_bisect(profiles, labels[side], group_size) for side in (low, high)])
