"""Short tables of text."""

from collections.abc import Sequence

_MOST_LINES = 20


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]], keep: int = 0) -> str:
    """Right-aligned. A long one loses its middle, but not the row of the index `keep`."""
    half, lines = _MOST_LINES // 2, [list(header)]
    for index, row in enumerate(rows):
        if index < half or index >= len(rows) - half or index == keep:
            lines.append([f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row])
        elif lines[-1][0] != "...":
            lines.append(["...", *[""] * (len(header) - 1)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)).rstrip() for line in lines)
