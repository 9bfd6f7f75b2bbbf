"""Decides how much of X is held at a time, from upper estimates of what everything takes."""

import platform
import sys
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from .._ops.namespace import dtype_name
from . import gpu
from .placement import Placement
from .preprocessing import READ_IN_PLACE, Preprocessing
from .source import Source
from .transfer import gpu_index, location

# What a chunk takes for each row while it is worked on: its engine, and temporaries.
_WORKING_ROW_BYTES = 96
# Adding up the chunks' sums takes this many copies of them.
_SUM_COPIES = 3
# The least scratch of an engine, and the objects around each chunk.
_SCRATCH_BYTES = 3 << 19
_CHUNK_BYTES = 1 << 12

# Shorter chunks would cost more to keep track of than they hold.
_LEAST_ROWS = 1024
_LEAST_VALUES = 1 << 16
# Longer ones gain nothing, and leave less to keep.
_MOST_ROWS = 1 << 20
_MOST_BYTES = 1 << 27

# With no `memory_limit`, rows on disk get this much beyond the minimum. The system caches the
# pages of a memory map, so all its chunks are kept, and this is for finer bounds.
_MAPPED_SPARE_BYTES = 7 << 26
_READ_SPARE_BYTES = 1 << 30
# The rest of a GPU's free memory is left for fragments, and for its libraries.
_GPU_SHARE = 0.85
# The rest of the memory of Dask's workers is left for their tasks, and for the caller's data.
_DASK_SHARE = 0.4


class Chunking(NamedTuple):
    """How X is held."""

    chunk_rows: int | None
    """None if X is held whole."""
    spare_bytes: int | None = None
    """What each engine may take for what only speeds it up."""
    n_kept: int = 0
    """The chunks whose rows and bounds stay in memory."""
    can_skip: bool = False
    """Whether the others have room to remember what lets a pass skip them."""


class _RowCosts(NamedTuple):
    """Bytes for each row."""

    kept: float
    working: float


class _Needs(NamedTuple):
    """In bytes."""

    row: _RowCosts
    sums: int
    engine: int
    """What an engine holds for the centres, its sums included."""
    fixed: int
    """What a call in chunks holds, whatever their length."""
    least_rows: int
    least: int
    """All that it takes in chunks of `least_rows`."""
    whole: float
    """All that it takes in one."""


def plan_chunks(
    X: Source, placement: Placement, preprocessing: Preprocessing, k: int, own_bytes: int
) -> Chunking:
    """`own_bytes` is what the algorithm holds, however the rows are divided."""
    asked = placement.memory_limit
    is_moved = gpu_index(placement.device) is not None and location(X.model) == "cpu"
    if asked is None and X.kind == "memory" and not is_moved:
        return Chunking(None)
    needs, limit = _needs(X, placement, preprocessing, k, own_bytes), asked or sys.maxsize
    if limit < needs.least:
        raise ValueError(
            f"memory_limit is {limit} bytes, but this call needs at least {needs.least}; "
            "raise it, or leave it out"
        )
    if X.kind == "dask":
        return _keep_dask_chunks(X, placement, needs)

    if is_moved:
        free = int(_GPU_SHARE * _free_gpu_bytes())
        fits_host = X.kind == "memory" or X.nbytes <= _READ_SPARE_BYTES  # it would be read whole
        if fits_host and needs.whole <= min(limit, free):
            return Chunking(None, asked and int(limit - needs.whole))
        limit = min(limit, own_bytes + free)  # per-row values stay on the host
        return _into_chunks(X, needs, max(limit, needs.least))

    if asked is None:
        limit = needs.least + _READ_SPARE_BYTES
        if _is_in_place(X, placement, preprocessing):
            limit = int(needs.least + X.shape[0] * needs.row.kept + _MAPPED_SPARE_BYTES)
    spare = int(limit - needs.whole)
    return Chunking(None, spare) if spare >= 0 else _into_chunks(X, needs, limit)


def _needs(
    X: Source, placement: Placement, preprocessing: Preprocessing, k: int, own_bytes: int
) -> _Needs:
    (n, d), row = X.shape, _row_costs(X, placement, preprocessing)
    sums = preprocessing.sum_bytes * k * (d + 8)
    engine = placement.engine.center_bytes(k, d) + sums
    common = own_bytes + engine + _SCRATCH_BYTES
    fixed = common + _SUM_COPIES * sums
    least_rows = min(n, _LEAST_ROWS, max(_LEAST_VALUES // d, 1))
    if X.is_sparse:  # a chunk's values must outweigh its passes over the centres
        least_rows = min(n, max(_LEAST_VALUES, k * d) // (X.rows.nnz // n + 1) + 1)
    least = int(fixed + least_rows * row.working + _CHUNK_BYTES * -(-n // least_rows))
    whole = common + n * row.working
    if X.is_sparse and _is_unchanged(X, placement, preprocessing):  # only chunks are copies
        whole = common + n * (placement.engine.row_bytes(d, is_on_gpu=False) + _WORKING_ROW_BYTES)
        least = min(least, whole)
    return _Needs(row, sums, engine, fixed, least_rows, least, whole)


def _into_chunks(X: Source, needs: _Needs, limit: int) -> Chunking:
    """A quarter of what is beyond the minimum lengthens the chunks, and the rest keeps some."""
    n, (kept, working) = X.shape[0], needs.row
    longest = max(min(_MOST_ROWS, int(_MOST_BYTES / working)), needs.least_rows)
    rows = min(needs.least_rows + int((limit - needs.least) / 4 / working), longest, n)
    if X.file_chunk_rows <= rows:  # so that none of the file's chunks is decoded twice
        rows -= rows % X.file_chunk_rows
    n_chunks = -(-n // rows)
    left = max(limit - needs.fixed - rows * working - _CHUNK_BYTES * n_chunks, 0)
    each, remembered = rows * kept + needs.engine, n_chunks * needs.sums
    can_skip = n_chunks * each > left > 2 * remembered
    left -= can_skip * remembered
    n_kept = min(int(left / each), n_chunks)
    return Chunking(rows, int((left - n_kept * each) / (n_kept + 1)), n_kept, can_skip)


def _is_in_place(X: Source, placement: Placement, preprocessing: Preprocessing) -> bool:
    """Whether engines read the caller's own memory."""
    rows = X.rows
    return (
        (isinstance(rows, np.ndarray) or compat.is_cupy_array(rows))
        and rows.flags.c_contiguous
        and rows.dtype == X.model.dtype
        and dtype_name(rows.dtype) in READ_IN_PLACE
        and _is_unchanged(X, placement, preprocessing)
    )


def _is_unchanged(X: Source, placement: Placement, preprocessing: Preprocessing) -> bool:
    return location(X.model) == placement.device and preprocessing.keeps_values


def _row_costs(X: Source, placement: Placement, preprocessing: Preprocessing) -> _RowCosts:
    (n, d), name = X.shape, dtype_name(X.model.dtype)
    stored = held = X.nbytes / n
    if _is_in_place(X, placement, preprocessing):
        stored = held = 0
    elif X.is_sparse:
        held *= 1 if preprocessing.scale is None else 2
    elif not preprocessing.keeps_values or name not in READ_IN_PLACE:
        held = d * (4 if preprocessing.is_single and preprocessing.scale is None else 8)
    engine = placement.engine.row_bytes(d, is_on_gpu=placement.device != "cpu")
    # One block is being read while another is worked on.
    return _RowCosts(held + engine, held + engine + 2 * stored + _WORKING_ROW_BYTES)


def _free_gpu_bytes() -> int:
    cupy = sys.modules["cupy"]
    return int(cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes())


def _keep_dask_chunks(X: Source, placement: Placement, needs: _Needs) -> Chunking:
    """The chunks are the caller's. Those beyond the budget are computed again for every pass."""
    lengths, asked = X.rows.chunks[0], placement.memory_limit
    sizes = np.cumsum(np.array(lengths) * needs.row.kept + needs.engine)
    left = sys.maxsize if asked is None else asked - needs.least
    if placement.device != "cpu" and not compat.is_cupy_array(X.model):
        left = min(left, int(_DASK_SHARE * _workers_gpu_bytes()))
    elif asked is None:
        if sizes[-1] <= _READ_SPARE_BYTES or placement.device != "cpu":
            return Chunking(max(lengths), None, len(lengths))
        left = int(_DASK_SHARE * _workers_host_bytes()) or _READ_SPARE_BYTES
    n_kept = int(np.searchsorted(sizes, left, side="right"))
    spare = (left - (sizes[n_kept - 1] if n_kept else 0)) / (n_kept + 1)
    return Chunking(max(lengths), int(spare), n_kept)


def _dask_client() -> Any:
    """None on the local scheduler."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


def _workers_host_bytes() -> int:
    """0 without `distributed`, which alone knows a container's limit."""
    if client := _dask_client():
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        if total := sum(worker["memory_limit"] or 0 for worker in workers):
            return int(total)
    try:
        from distributed.system import MEMORY_LIMIT
    except ImportError:
        return 0
    return int(MEMORY_LIMIT)


def _workers_gpu_bytes() -> int:
    """Workers that share a GPU count it once."""
    client = _dask_client()
    return sum(dict(client.run(_free_gpu).values() if client else [_free_gpu()]).values())


def _free_gpu() -> tuple[tuple[str, str], int]:
    """A name for this process's GPU, and its free bytes."""
    gpu.require_for_worker()
    return (platform.node(), sys.modules["cupy"].cuda.Device().pci_bus_id), _free_gpu_bytes()
