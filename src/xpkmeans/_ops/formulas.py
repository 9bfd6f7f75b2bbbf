"""The formulas of an iteration, in plain operators.

The algorithm applies them to arrays of any library. The engines that fuse iterations compile them
into their kernels. They work in place where they can, since a new k x d array costs more than the
arithmetic.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

Values: TypeAlias = Any
"""Numbers, arrays or vectors."""
Where: TypeAlias = Callable[..., Values]

CANCELLATION = 2.0**8
"""Sums about a far anchor cancel. They are taken again once they shrink by this factor."""
UNIT_ROUNDINGS = 2
"""A length within this many rounding errors of 1 is left alone, so a row can be its own centre."""
# A mean of unit rows that is shorter than this many rounding errors points nowhere.
_NO_LENGTH = 64


def round_to_limb(value: Values, rounder: Values) -> Values:
    """The nearest multiple of 2^e, if `rounder` is 1.5 * 2^(e + 52) and |value| <= 2^(e + 51)."""
    rounded = value + rounder
    rounded -= rounder
    return rounded


def mean(anchor: Values, offset: Values, weight: Values) -> Values:
    center = offset / weight
    center += anchor
    return center


def direction(
    where: Where,
    point: Values,
    length: Values,
    fallback: Values,
    epsilons: Values,
) -> Values:
    """`point` at unit length. Where rows cancel all directions are as good, so it is `fallback`.

    `epsilons` are those of exact arithmetic, and of the dtype of centres.
    """
    has_direction = length > _NO_LENGTH * epsilons[0]
    is_off = abs(length - 1) > UNIT_ROUNDINGS * epsilons[1]
    return where(has_direction, point / where(has_direction & is_off, length, 1.0), fallback)


def scatter_change(shift: Values, offset: Values, weight: Values) -> Values:
    """What a column adds to a cluster's scatter as it is taken about c = a + shift, not about a.

    sum w|x - c|^2 = sum w|x - a|^2 + (c - a) . (W (c - a) - 2 sum w(x - a)).
    """
    change = shift * weight
    change -= offset
    change -= offset
    change *= shift
    return change


def is_imprecise(scatter: Values, error: Values, weight: Values, squared_length: Values) -> Values:
    """Whether a cluster's anchor is so far away that its mean has lost too many bits.

    A mean need only be accurate relative to its own size and its cluster's spread.
    """
    return scatter > CANCELLATION * (error + weight * squared_length)


def is_precise(distortion: float, scatter: float, n_imprecise: float) -> bool:
    """Whether all means, and the distortion, have kept enough bits."""
    return n_imprecise == 0 and scatter <= CANCELLATION * distortion


def has_converged(before: float, distortion: float, n_moved: float, tol: float) -> bool:
    return n_moved == 0 or (tol > 0 and before - distortion < tol * before)


def is_uneventful(before: float, figures: Values, tol: float) -> bool:
    """Whether an iteration with these `IterationStats` leaves nothing to decide."""
    distortion, scatter, n_imprecise, n_empty, n_moved = figures
    is_over = has_converged(before, distortion, n_moved, tol)
    return n_empty == 0 and is_precise(distortion, scatter, n_imprecise) and not is_over
