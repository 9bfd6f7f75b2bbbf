"""What the filter's scores prove. docs/how-it-works.md derives these bounds."""

import triton
import triton.language as tl

HALF = tl.constexpr(2.0**-11)  # the relative error of rounding to float16
# Covers the index in a score's low 8 bits, the float32 arithmetic here, and float64's own ties.
BLUR = tl.constexpr(2.0**-14)


@triton.jit
def judge(
    best: tl.tensor,
    second: tl.tensor,
    row_norm: tl.tensor,
    row_error: tl.tensor,
    best_error: tl.tensor,
    max_norm: tl.tensor,
    max_error: tl.tensor,
    d: tl.tensor,
    STREAM: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """From a row's two lowest scores: the score above which no centre can be the nearest, and a
    lower bound on how much farther than the best centre every other one is."""
    product = (d + 4) * 2.0**-23  # tensor cores truncate where they add
    total = product + 2.0**-21  # with the norms, and the two additions of them
    subnormal = tl.sqrt(d.to(tl.float32)) * 2.0**-14
    length = tl.sqrt(row_norm) + subnormal
    fuzz = 3 * total * length * length

    upper = tl.sqrt((best * (1 + BLUR) + fuzz) / (1 - 3 * total)) + row_error + best_error
    lower = tl.sqrt(tl.maximum(second * (1 - BLUR) - fuzz, 0.0) / (1 + 3 * total))
    lower = lower * (1 - HALF) - HALF * length - row_error

    # A rival is no farther than the best, which bounds its distance, length and rounding error.
    reach = (upper + row_error + HALF * length) / (1 - HALF)
    rival_length = tl.minimum(tl.sqrt(max_norm) + subnormal, length + reach)
    rival_error = tl.maximum(tl.minimum(max_error, 1.01 * HALF * rival_length), best_error)
    # The row's own rounding shifts all scores alike, but for its product with the centre.
    error = 2 * row_error * tl.minimum(rival_length, reach) + 2 * rival_error * reach
    error += (row_error + rival_error) * (row_error + rival_error)
    norms = length * length + rival_length * rival_length
    # Streamed products are summed from 0; resident ones on top of the norms.
    largest_sum = 2 * length * rival_length if STREAM else norms + reach * reach
    error += product * largest_sum + 2.0**-21 * norms
    return (best + 2 * error) * (1 + BLUR), lower - upper
