"""The scale that brings the rows into float16's range. It affects speed, never labels."""

import triton
import triton.language as tl

from .common import load_rows, power_of_two

SAMPLE = tl.constexpr(64)
COLUMNS = tl.constexpr(32)
# A typical row's largest value is scaled to about 2^2. That leaves float16 room for rows 2^12
# times larger, and full precision for values 2^16 times smaller.
TYPICAL_EXPONENT = tl.constexpr(2)
# Scaled further, the filter would tell apart distances whose squares are 0 in float64.
MOST_POWER = tl.constexpr(490)


@triton.jit
def find_scale(
    sample: tl.tensor,
    middle: tl.tensor,
    origin: tl.tensor,
    scale: tl.tensor,
    n: tl.tensor,
    d: tl.tensor,
) -> None:
    """Set `scale` to a power of two by the sample's spread, and `origin` near `middle`."""
    rows = tl.arange(0, SAMPLE)
    sizes = tl.zeros((SAMPLE,), tl.float64)
    for first in range(0, d, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        gaps = load_rows(sample, rows, rows < n, columns, d)
        gaps -= load_rows(middle, rows * 0, rows < n, columns, d)
        sizes = tl.maximum(sizes, tl.max(tl.abs(gaps), 1))
    # The median exponent, among rows that are not copies of the middle.
    exponents = (sizes.to(tl.int64, bitcast=True) >> 52).to(tl.int32)
    n_at_least = tl.sum((exponents[None, :] >= exponents[:, None]).to(tl.int32), 1)
    n_sized = tl.sum((exponents > 0).to(tl.int32), 0)
    typical = tl.max(tl.where(2 * n_at_least >= n_sized, exponents, 0), 0)
    power = tl.where(n_sized > 0, TYPICAL_EXPONENT + 1022 - typical, 0)
    factor = power_of_two(tl.minimum(tl.maximum(power, -1000), MOST_POWER))
    tl.store(scale, factor)
    # On a coarse grid, the origin can be taken from most 8- and 16-bit values without rounding.
    for first in range(0, d, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        exact = tl.load(middle + columns, mask=columns < d)
        coarse = tl.floor(exact * factor + 0.5) / factor
        is_near = tl.abs(coarse - exact) * factor <= 1  # not if the product overflowed
        tl.store(origin + columns, tl.where(is_near, coarse, exact), mask=columns < d)
