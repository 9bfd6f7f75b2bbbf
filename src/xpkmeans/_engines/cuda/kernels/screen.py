"""The first stage of labelling: bounds skip the rows whose label cannot have changed."""

import triton
import triton.language as tl

from .common import append
from .pack import MAX_DRIFT, N_ACTIVE

ROUND_DOWN = tl.constexpr(1 - 2.0**-20)


@triton.jit
def screen_rows(
    labels: tl.tensor,
    slacks: tl.tensor,
    drifts: tl.tensor,
    active: tl.tensor,
    slots: tl.tensor,
    n: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """Shrink each row's lead by what the centres' moves may have cost. List those it fails."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    is_row = rows < n
    own = tl.load(drifts + tl.load(labels + rows, mask=is_row, other=0))
    rival = tl.load(slots + MAX_DRIFT).to(tl.float32, bitcast=True)
    slack = (tl.load(slacks + rows, mask=is_row, other=0.0) - (own + rival)) * ROUND_DOWN
    tl.store(slacks + rows, slack, mask=is_row)
    is_active = is_row & ~(slack > 0)
    tl.store(active + append(slots + N_ACTIVE, is_active), rows, mask=is_active)
