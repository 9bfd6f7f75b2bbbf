"""Puts X on an engine: whole, streamed in chunks, or where Dask has it."""

from dataclasses import replace
from functools import partial

import array_api_compat as compat
import numpy as np

from .._engines.base import Engine
from .._engines.sharded.engine import ShardedData, ShardedEngine
from .._engines.sharded.shard import Opener, Outline, Shard, Shards
from .._engines.sharded.stream import SkippingEngine, Stream
from .._ops.data import Data
from .._ops.namespace import Array, to_host
from .._ops.upload import Uploader
from . import sparse
from .budget import Demand, Division, divide
from .placement import Placement
from .preprocessing import Recipe, normalise
from .source import Source
from .transfer import beside, gpu_index, location

_HOST = np.empty(0)


def hold(
    X: Source, placement: Placement, recipe: Recipe, weights: Array | None, demand: Demand
) -> tuple[Engine, int]:
    """The engine, and the power of two that restores its weights."""
    if X.kind == "memory" and placement.name == location(X.model) and not X.is_sparse:
        rows = placement.fetch(X.rows)  # the same memory, in the library that will work on it
        X = Source(rows, rows, "memory")
    division = divide(X, placement, recipe, demand)
    recipe = recipe._replace(spare_bytes=division.spare_bytes)
    if division.chunk_rows is None:
        data = recipe.open(X.whole())
    else:
        # Centres and per-row values stay with rows that are on the site, and else on the host.
        is_home = X.kind == "memory" and placement.name == location(X.model)
        data = recipe.describe(X.model if is_home else _HOST, Outline(X.shape))
    exponent = 0
    if weights is not None:
        is_lazy = compat.is_dask_array(weights)
        weights, exponent = normalise(weights.astype(float) if is_lazy else beside(data, weights))
        data = replace(data, weights=weights)
    if division.chunk_rows is None:
        return placement.make_engine(data), exponent

    opener = Opener(recipe.open_part, placement.make_engine)
    if X.kind == "dask":
        shards = _cluster(X, data, recipe, opener, division)
    else:
        shards = _stream(X, placement, data, opener, division)
    sharded = replace(ShardedData(**vars(data)), X=shards, weights=None, n_stored=X.n_stored)
    if weights is not None:
        sharded = replace(sharded, weights=sharded.map(_weights))
    can_skip = division.can_skip and data.xp is np
    return (SkippingEngine if can_skip else ShardedEngine)(sharded), exponent


def _weights(part: Data) -> Array:
    return part.weights


def _stream(
    X: Source, placement: Placement, data: Data, opener: Opener, division: Division
) -> Shards:
    (n, d), size = X.shape, division.chunk_rows or 0
    edges = sparse.edges(X.rows, size) if X.is_sparse else [*range(0, n, size), n]
    shards = []
    for index, rows in enumerate(map(slice, edges, edges[1:])):
        weights = None if data.weights is None else data.weights[rows]
        outline = Outline((rows.stop - rows.start, d))
        part = replace(data, X=outline, weights=weights, shard=index, first_row=rows.start)
        shards.append(Shard(part, opener, is_kept=index < division.n_kept))
    if gpu_index(placement.name) is None or location(X.model) != "cpu" or X.is_sparse:
        return Stream(shards, edges, X.read)
    return Stream(shards, edges, partial(_read_to_gpu, X, Uploader(X.nbytes // n * size)))


def _read_to_gpu(X: Source, upload: Uploader, rows: slice) -> Array:
    return upload(to_host(X.read(rows)))


def _cluster(X: Source, data: Data, recipe: Recipe, opener: Opener, division: Division) -> Shards:
    import dask.array as da

    from .._engines.sharded.cluster import Cluster

    weights = data.weights
    if isinstance(weights, np.ndarray):
        weights = da.from_array(weights, chunks=X.rows.chunks[:1], name=False)
    describe = partial(_describe_chunk, recipe, X.model, X.shape[1])
    return Cluster(X.rows, weights, describe, opener, division.n_kept)


def _describe_chunk(
    recipe: Recipe, model: Array, d: int, index: int, first_row: int, n: int, weights: Array | None
) -> Data:
    part = recipe.describe(model, Outline((n, d)), index, first_row)
    return part if weights is None else replace(part, weights=beside(part, weights))
