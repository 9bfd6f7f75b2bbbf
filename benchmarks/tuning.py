"""Where a GPU's time goes, and whether other block shapes would save some."""

import traceback
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import product, starmap

import xpkmeans

from . import card, data, gpu, private
from .harness import Array, Report, Run, check, lloyd_options, milliseconds, shape_title

LISTED_KERNELS, SWEPT_ITERATIONS = 6, 10
# The entries of `cuda/tiles.py`, by the share of the time that is at stake: their kernels, and what
# may be halved and doubled.
TABLES = {
    "filtering": (["filter_rows"], ["ROWS", "CENTERS", "num_warps", "num_stages"]),
    "accumulating": (["apply_moves"], ["ROWS", "COLUMNS", "num_warps"]),
    "PER_ROW": (["check_bounds", "list_moves"], ["ROWS", "num_warps"]),
    "rechecking": (["recheck_rows"], ["ROWS", "WORDS"]),
    "marking": (["mark_candidates"], ["ROWS", "num_warps", "num_stages"]),
    "packing": (["pack_rows", "pack_centers"], ["ROWS", "num_warps"]),
    "COSTS": (["measure_costs"], ["ROWS", "num_warps"]),
}


def gpu_profile(run: Run) -> Report:
    yield "case", "call", "ms", "GPU busy", "kernels run", "the longest: ms (runs)"
    for (n, d, k), kind in product(starmap(run.shape, gpu.SHAPES), ("photos", "noise")):
        X = data.gpu_rows(kind, n, d, k)
        calls = {"25 iterations": lloyd_options(gpu.spaced_rows(X, k)), "default": {}}
        for name, options in calls.items():
            call = partial(xpkmeans.kmeans, X, k, random_state=0, **options)
            whole, kernels, totals = card.seconds(run, call, 1), card.kernel_times(call), Counter()
            for kernel, seconds in kernels:
                totals[kernel] += seconds
            runs = Counter(kernel for kernel, _ in kernels)
            longest = (
                f"{kernel[:40]} {milliseconds(seconds, 2)} ({runs[kernel]})"
                for kernel, seconds in totals.most_common(LISTED_KERNELS)
            )
            figures = milliseconds(whole, 1), f"{totals.total() / whole:.0%}", len(kernels)
            yield f"{kind}, {shape_title(n, d, k)}", name, *figures, ", ".join(longest)
    yield f"{card.name()}."


def gpu_tiles(run: Run) -> Report:
    yield "table", "photos", "tile", "ms", "time with one change"
    for table, (n, d, k) in product(TABLES, starmap(run.shape, gpu.SHAPES)):
        X = data.gpu_rows("photos", n, d, k)
        measure = partial(_kernels_with, X, k, table)
        with private.tiles_in_use(table) as used:
            present, labels = measure({})
        tile, cells = used[-1], []
        for key, value in _changes(table, tile):
            try:
                seconds, own_labels = measure({key: value})
                outcome = f"{seconds / present:.2f}" if (own_labels == labels).all() else "WRONG"
            except Exception as error:  # it may not compile, or not fit
                outcome = traceback.format_exception_only(error)[0][:40].split("\n")[0]
            cells.append(f"{key}={value}: {outcome}")
        yield table, shape_title(n, d, k), tile, milliseconds(present, 3), ", ".join(cells)
    yield f"{card.name()}."


def _kernels_with(X: Array, k: int, table: str, change: dict[str, int]) -> tuple[float, Array]:
    """The seconds of the table's kernels in a fit and an `assign`, and the labels."""
    options = lloyd_options(gpu.spaced_rows(X, k), SWEPT_ITERATIONS)

    def call() -> Array:
        return xpkmeans.assign(X, xpkmeans.kmeans(X, k, **options).centers)[0]

    with private.tiles_in_use(table, change):
        labels, kernels = call(), card.kernel_times(call)
    times = [seconds for name, seconds in kernels if name in TABLES[table][0]]
    check(bool(times), f"the profile has no kernel of {table}")
    return sum(times), labels


def _changes(table: str, tile: dict[str, int]) -> Iterator[tuple[str, int]]:
    """Those that keep every kernel within its arrays."""
    for key in TABLES[table][1]:
        least, most = (64, 256) if "CENTERS" in tile and key.isupper() else (1, 4096)
        now = tile[key]
        for value in (now - 1, now + 1) if key == "num_stages" else (now // 2, now * 2):
            if least <= value <= most and not (key == "CENTERS" and tile["ONE_TILE"]):
                yield key, value
