"""Sums by label: the one primitive that the array API lacks. The same input gives the same bits."""

import array_api_compat as compat
import numpy as np

from .data import Data
from .formulas import round_to_limb
from .namespace import Array, chunks, namespace

_LEAST_BYTES = 1 << 20  # scratch memory that any budget allows
_ONE_HOT_ELEMENTS = 1 << 22
_MOST_ONE_HOT_LABELS = 1024  # a one-hot product costs k a value, and sorting some log(n) passes
_NUMPY_ONE_HOT_PRODUCTS = 1 << 16  # below this, one small product beats building flat indexes


def affordable(most: int, item_bytes: int, spare_bytes: int | None) -> int:
    """How many items to work on at a time."""
    return most if spare_bytes is None else min(most, (spare_bytes + _LEAST_BYTES) // item_bytes)


def scatter_add(
    labels: Array, values: Array, k: int, spare_bytes: int | None = None, is_exact: bool = False
) -> Array:
    """(k, m): row j is the sum of the rows of `values`, (n, m) floats, whose label is j.

    `is_exact` promises that no sum of the values rounds.
    """
    xp = namespace(values)
    if xp is np and k * values.size > _NUMPY_ONE_HOT_PRODUCTS:
        return _by_bincount(labels, values, k)
    if xp is not np and compat.is_cupy_array(values):
        return (_by_atomics if is_exact else _by_exact_atomics)(labels, values, k)
    if xp is not np and k > _MOST_ONE_HOT_LABELS:
        return _by_sorting(labels, values, k)
    return _by_one_hot(labels, values, k, affordable(_ONE_HOT_ELEMENTS, 32, spare_bytes))


def clusters_of(data: Data, labels: Array, n_clusters: int) -> Array:
    """Labels as indexes into the centres of all problems."""
    xp, b = data.xp, data.n_problems
    if b == 1:
        return labels
    firsts = data.arange(b)[:, None] * (n_clusters // b)
    return xp.reshape(xp.reshape(labels, (b, -1)) + firsts, (-1,))


def count_labels(labels: Array, k: int) -> Array:
    """(k,) integers: how often each label occurs."""
    xp = namespace(labels)
    if xp is np:
        return np.bincount(labels, minlength=k)
    edges = xp.arange(k + 1, dtype=labels.dtype, device=compat.device(labels))
    starts = xp.searchsorted(xp.sort(labels, stable=False), edges)
    return starts[1:] - starts[:-1]


def _by_bincount(labels: Array, values: Array, k: int) -> Array:
    width = values.shape[1]
    if values.flags.f_contiguous:
        labels = labels.astype(np.intp, copy=False)
        return np.stack([np.bincount(labels, column, k) for column in values.T], axis=1)
    cells = labels.astype(np.intp)[:, None] * width + np.arange(width)
    return np.bincount(cells.ravel(), values.ravel(), k * width).reshape(k, width)


def _by_one_hot(labels: Array, values: Array, k: int, elements: int) -> Array:
    xp = namespace(values)
    clusters = xp.arange(k, dtype=labels.dtype, device=compat.device(labels))[:, None]
    return sum(
        xp.astype(labels[rows] == clusters, values.dtype) @ values[rows, :]
        for rows in chunks(labels.shape[0], elements // k)
    )


def _by_sorting(labels: Array, values: Array, k: int) -> Array:
    """Within each run of equal labels, prefix sums double their reach until the last has all."""
    xp, n = namespace(values), labels.shape[0]
    order = xp.argsort(labels, stable=True)
    labels, values = xp.take(labels, order), xp.take(values, order, axis=0)
    for reach in (1 << power for power in range((n - 1).bit_length())):
        is_same = (labels[reach:] == labels[:-reach])[:, None]
        later = values[reach:, :] + xp.where(is_same, values[:-reach, :], 0.0)
        values = xp.concat((values[:reach, :], later))
    clusters = xp.arange(k, dtype=labels.dtype, device=compat.device(labels))
    lasts = (xp.searchsorted(labels, clusters, side="right") - 1) % n
    is_present = (xp.take(labels, lasts) == clusters)[:, None]
    return xp.where(is_present, xp.take(values, lasts, axis=0), 0.0)


def _by_atomics(labels: Array, values: Array, k: int) -> Array:
    import cupy

    sums = cupy.zeros((k, values.shape[1]), dtype=cupy.float64)
    cupy.add.at(sums, labels, values)
    return sums


def _by_exact_atomics(labels: Array, values: Array, k: int) -> Array:
    """Atomic float additions arrive in any order, which cannot matter if none of them rounds.

    So values are first rounded to a grid, per cluster and column, on which their sum fits 53
    bits. What that leaves over goes the same way on a finer grid.
    """
    import cupy

    n, width = values.shape
    largest = cupy.zeros((k, width), dtype=cupy.float64)
    # On the bits, since CuPy's atomic maximum of float64 rounds to float32.
    cupy.maximum.at(largest.view(cupy.uint64), labels, cupy.abs(values).view(cupy.uint64))
    exponents = cupy.frexp(largest)[1]
    total = cupy.zeros_like(largest)
    for _ in range(2):
        # Adding and removing 1.5 * 2^e rounds to multiples of 2^(e - 52).
        exponents = exponents + (n.bit_length() + 1)
        rounder = cupy.ldexp(cupy.full_like(largest, 1.5), exponents).take(labels, axis=0)
        on_grid = round_to_limb(values, rounder)
        total += _by_atomics(labels, on_grid, k)
        values, exponents = values - on_grid, exponents - 52
    return total
