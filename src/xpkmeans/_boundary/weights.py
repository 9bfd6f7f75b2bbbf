"""Checks the weights, and brings them to where their sums cannot overflow."""

import math

from .._namespace import Array, namespace, to_host
from .arrays import not_finite


def normalise(weights: Array) -> tuple[Array | None, int]:
    """Weights below 1, or None if all are 1, and the power of two that restores them."""
    xp = namespace(weights)
    least, most = to_host(xp.stack((xp.min(weights), xp.max(weights)))).tolist()
    if not (math.isfinite(least) and math.isfinite(most)):
        raise not_finite("sample_weight", to_host(weights))
    if least < 0:
        row = int(to_host(weights).argmin())
        raise ValueError(f"sample_weight is {least} in row {row}; weights must be at least 0")
    if most == 0:
        raise ValueError("sample_weight is zero in every row; give at least one a positive weight")
    if least == most == 1:
        return None, 0
    exponent = math.frexp(most)[1]
    # In two steps, since the whole factor may be out of range.
    return weights * 2.0 ** -(exponent // 2) * 2.0 ** (exponent // 2 - exponent), exponent
