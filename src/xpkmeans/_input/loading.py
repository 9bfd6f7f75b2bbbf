"""Puts X on an engine: whole, streamed in chunks, or where Dask has it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import array_api_compat as compat
import numpy as np

from .._engines.base import Engine
from .._engines.portable import PortableEngine
from .._engines.sharded.engine import ShardedData, ShardedEngine
from .._engines.sharded.shard import Opener, Outline, Shard, Shards
from .._engines.sharded.stream import SkippingEngine, Stream
from .._engines.sparse import SparseEngine, portable_engine
from .._kernels.engine import HostEngine
from .._ops.data import Data
from .._ops.namespace import Array, to_host
from .._ops.upload import Uploader
from .._runtime.cores import n_threads_option, thread_limit
from . import sparse
from .budget import Chunking, plan_chunks
from .placement import Placement
from .preprocessing import Preprocessing, WeightScale, normalise_weights
from .source import Source
from .transfer import gpu_index, location, to_device

_HOST = np.empty(0)


def load(
    X: Source,
    placement: Placement,
    preprocessing: Preprocessing,
    weights: Array | None,
    k: int,
    own_bytes: int,
    n_problems: int = 1,
) -> tuple[Engine, WeightScale]:
    """An engine for X, and the scale of its weights. `own_bytes` is what the algorithm holds."""
    is_in_place = X.kind == "memory" and placement.device == location(X.model)
    if is_in_place and not X.is_sparse:
        rows = placement.fetch(X.rows)  # the same memory, in the library that will work on it
        X = Source(rows, rows, "memory")
    chunking = plan_chunks(X, placement, preprocessing, k, own_bytes)
    preprocessing = preprocessing._replace(spare_bytes=chunking.spare_bytes)
    if chunking.chunk_rows is not None and n_problems > 1:
        raise ValueError("stacked problems must fit in memory together")
    if chunking.chunk_rows is None:
        data = preprocessing.apply(X.whole())
    else:
        # Centres and per-row values stay with rows that are on the device, and else on the host.
        data = preprocessing.describe(X.model if is_in_place else _HOST, Outline(X.shape))
    weight_scale = WeightScale([0] * n_problems)
    if weights is not None:
        weights = (
            weights.astype(float) if compat.is_dask_array(weights) else to_device(data, weights)
        )
        weights, weight_scale = normalise_weights(weights, n_problems)
    if weights is not None or n_problems > 1:
        data = replace(data, weights=weights, n_problems=n_problems)
    if chunking.chunk_rows is None:
        return placement.engine(data), weight_scale

    opener = Opener(preprocessing.apply_to_shard, placement.engine, n_threads_option.get())
    if X.kind == "dask":
        shards = _cluster(X, data, preprocessing, opener, chunking)
    else:
        shards = _stream(X, placement, data, opener, chunking)
    sharded = replace(ShardedData(**vars(data)), X=shards, weights=None, n_stored=X.n_stored)
    if weights is not None:
        sharded = replace(sharded, weights=sharded.map(_weights))
    can_skip = chunking.can_skip and data.xp is np
    kind = SkippingEngine if can_skip else ShardedEngine
    return kind(sharded, _engine_for_samples(placement, data)), weight_scale


def _engine_for_samples(placement: Placement, data: Data) -> Callable[[Data], Engine]:
    """Samples stay with the centres, which may be on the host while the shards go to GPUs."""
    if placement.engine in (PortableEngine, SparseEngine):
        return portable_engine
    return HostEngine if data.xp is np else placement.engine


def _weights(part: Data) -> Array:
    return part.weights


def _stream(
    X: Source, placement: Placement, data: Data, opener: Opener, chunking: Chunking
) -> Shards:
    (n, d), size = X.shape, chunking.chunk_rows or 0
    edges = sparse.edges(X.rows, size) if X.is_sparse else [*range(0, n, size), n]
    shards = []
    for index, rows in enumerate(map(slice, edges, edges[1:])):
        weights = None if data.weights is None else data.weights[rows]
        outline = Outline((rows.stop - rows.start, d))
        part = replace(data, X=outline, weights=weights, shard=index, first_row=rows.start)
        shards.append(Shard(part, opener, is_kept=index < chunking.n_kept))
    if gpu_index(placement.device) is None or location(X.model) != "cpu" or X.is_sparse:
        return Stream(shards, edges, X.read)
    return Stream(shards, edges, partial(_read_to_gpu, X, Uploader(thread_limit())))


def _read_to_gpu(X: Source, upload: Uploader, rows: slice) -> Array:
    return upload(to_host(X.read(rows)))


def _cluster(
    X: Source, data: Data, preprocessing: Preprocessing, opener: Opener, chunking: Chunking
) -> Shards:
    import dask.array as da

    from .._engines.sharded.cluster import Cluster

    weights = data.weights
    if isinstance(weights, np.ndarray):
        weights = da.from_array(weights, chunks=X.rows.chunks[:1], name=False)
    describe = partial(_describe_chunk, preprocessing, X.model, X.shape[1])
    return Cluster(X.rows, weights, describe, opener, chunking.n_kept)


def _describe_chunk(
    preprocessing: Preprocessing,
    model: Array,
    d: int,
    index: int,
    first_row: int,
    n: int,
    weights: Array | None,
) -> Data:
    part = preprocessing.describe(model, Outline((n, d)), index, first_row)
    return part if weights is None else replace(part, weights=to_device(part, weights))
