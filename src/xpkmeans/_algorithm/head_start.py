"""Which large jobs the default call starts on less than all rows and all centres."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._engines.base import Engine, Update
from .lloyd import Rules
from .monitor import Monitor
from .sampling import AMPLE_ROWS, SAMPLED_TOL, sample_sizes, start_on_samples
from .seeding.thinning import is_wide_and_sparse
from .two_level import HUGE_K, TWO_LEVEL_TOL, seeded_rows, start_in_cells

# Refinement on all rows looks for a cluster too small to show in a sample; or at a huge k, where
# its passes are dear, only for many that were missed.
_SAMPLED_GAIN = 5e-5
_HUGE_K_GAIN = 1e-2


class HeadStart(NamedTuple):
    start: Callable[[Engine, int, Rules, Monitor, np.random.Generator, Any], Update]
    """The last argument is any first seeds. It ends with an iteration on all rows."""
    tol: float
    """What `tol="auto"` then stands for."""
    least_gain: float | None
    """What refinement on all rows must gain, as a share. None if the start has left it nothing."""
    n_rows: int
    """The most rows that it holds in memory."""


def choose_head_start(
    n: int, d: int, n_stored: int | None, k: int, has_seeds: bool
) -> HeadStart | None:
    """It depends on the shape alone, so that every device takes the same way."""
    if k == 1 or is_wide_and_sparse(n, d, n_stored):  # few such rows say little of their cluster
        return None
    if k >= HUGE_K and not has_seeds:
        return HeadStart(start_in_cells, TWO_LEVEL_TOL, _HUGE_K_GAIN, seeded_rows(n, d, k))
    if not (sizes := sample_sizes(n, d, k)):
        return None
    least_gain = None if sizes[-1] >= AMPLE_ROWS * k else _SAMPLED_GAIN
    return HeadStart(start_on_samples, SAMPLED_TOL, least_gain, sizes[-1])
