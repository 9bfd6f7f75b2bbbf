"""What the filter's scores prove. docs/cuda-engine.md derives these bounds."""

import triton
import triton.language as tl

from .pack import EDGE, NEVER

HALF = tl.constexpr(2.0**-11)  # the relative error of rounding to float16
# Covers the place in the low 6 bits of two scores, the arithmetic here, and float64's own ties.
BLUR = tl.constexpr(1.25 * 2.0**-16)


@triton.jit
def judge(
    best: tl.tensor,
    second: tl.tensor,
    row_norm: tl.tensor,
    row_error: tl.tensor,
    max_norm: tl.tensor,
    max_error: tl.tensor,
    d: tl.tensor,
    STREAM: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """From a row's two lowest scores: the score above which no centre can be the nearest, an
    upper bound on the distance to the best centre, and a lower bound on that to any other."""
    product = (d + 4) * 2.0**-23  # tensor cores truncate where they add
    total = product + 2.0**-21  # with the rounding of the norms, and of their addition
    subnormal = tl.sqrt(d.to(tl.float32)) * 2.0**-14
    length = tl.sqrt(row_norm) + subnormal
    fuzz = 3 * total * length * length

    # Rounding moved the row, and a centre at distance r, by at most `shift` + HALF * r together.
    shift = row_error + HALF * length
    upper = tl.sqrt((best * (1 + BLUR) + fuzz) * (1 / (1 - 3 * total))) * (1 + 1.01 * HALF) + shift
    lower = tl.sqrt(tl.maximum(second * (1 - BLUR) - fuzz, 0.0) * (1 / (1 + 3 * total)))
    lower = lower * (1 - 1.01 * HALF) - shift

    # A rival is no farther than the best, which bounds its distance, length and rounding error.
    reach = (upper + shift) * (1 + 1.01 * HALF)
    rival_length = tl.minimum(tl.sqrt(max_norm) + subnormal, length + reach)
    rival_error = tl.minimum(max_error, 1.01 * HALF * rival_length)
    # The row's own rounding shifts all scores alike, but for its product with the centre.
    error = 2 * (row_error * tl.minimum(rival_length, reach) + rival_error * reach)
    error += (row_error + rival_error) * (row_error + rival_error)
    norms = length * length + rival_length * rival_length
    # Streamed products are summed from 0; resident ones on top of the norms.
    largest_sum = 2 * length * rival_length if STREAM else norms + reach * reach
    error += product * largest_sum + 2.0**-21 * norms

    # If the row or a rival may have been clamped, its scores prove nothing.
    is_sound = tl.maximum(length, rival_length) < 0.99 * EDGE
    limit = tl.where(is_sound, (best + 2 * error) * (1 + BLUR), NEVER / 2)
    return limit, tl.where(is_sound, upper, float("inf")), lower
