"""Scores: squared distances between packed rows and centres, from the tensor cores."""

import triton
import triton.language as tl


@triton.jit
def gather(
    halves: tl.tensor, norms: tl.tensor, rows: tl.tensor, width: tl.tensor, DEPTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A block of rows: the addresses and values of its first DEPTH columns, and its norms."""
    cells = halves + rows.to(tl.int64)[:, None] * width + tl.arange(0, DEPTH)[None, :]
    return cells, tl.load(cells), tl.load(norms + rows)


@triton.jit
def score(
    block: tl.tuple,
    center_halves: tl.tensor,
    center_norms: tl.tensor,
    first: tl.tensor,
    width: tl.tensor,
    CENTERS: tl.constexpr,
    STREAM: tl.constexpr,
) -> tl.tensor:
    """A block against a tile of centres. Rows too wide to stay resident are streamed."""
    row_cells, resident, row_norm = block
    tile = tl.arange(0, CENTERS)
    cells = center_halves + width.to(tl.int64) * first
    cells += tile[None, :] * width + tl.arange(0, resident.shape[1])[:, None]
    if STREAM:
        scores = tl.zeros((resident.shape[0], CENTERS), tl.float32)
        for column in range(0, width, resident.shape[1]):
            scores = tl.dot(tl.load(row_cells + column), tl.load(cells + column), scores)
        scores += row_norm[:, None] + tl.load(center_norms + first + tile)[None, :]
    else:
        norms = row_norm[:, None] + tl.load(center_norms + first + tile)[None, :]
        scores = tl.dot(resident, tl.load(cells), norms)
    return scores
