"""The rows and the centres that a mini-batch fit begins with."""

from collections.abc import Iterable
from functools import partial

from ..._algorithm.seeding import RANDOM_SEEDINGS, SEEDINGS
from ..._boundary.batches import Batches, row_bytes
from ..._engines.base import Engine
from ..._input.budget import Demand
from ..._input.dataset import prepare
from ..._input.placement import Placement
from ..._input.source import Source
from ..._input.transfer import beside
from ..._ops.namespace import Array
from ..._ops.per_row import total
from .settings import SAMPLING, SEEDING, Settings, work_bytes

# Batches from a file or from Dask are picked ahead, up to this size. Picking takes three copies.
_AHEAD_BYTES = 1 << 27
_AHEAD_COPIES = 3
# What a sampled row takes on its engine beside its values, and what the passes over X need.
_SAMPLED_ROW_BYTES = 128
_PASS_BYTES = 1 << 22


def prepare_start(
    placement: Placement, X: Source, weights: Array | None, init: str | Array, settings: Settings
) -> Batches:
    name, limit = init if isinstance(init, str) else None, settings.memory_limit
    sampled_bytes = _AHEAD_COPIES * row_bytes(X) + _SAMPLED_ROW_BYTES
    own_bytes = (
        work_bytes(X, X.shape[0], None, weights, settings)
        + work_bytes(X, settings.init_size, name, weights, settings)
        + (2 * settings.init_size + settings.batch_size) * sampled_bytes
    )
    ahead = _AHEAD_BYTES
    if limit is not None:  # half of what is left, and none where that could raise the minimum
        ahead = min(ahead, max(limit - 2 * own_bytes - _PASS_BYTES, 0) // (2 * _AHEAD_COPIES))
    ready = prepare(
        X,
        placement,
        Demand(settings.k, own_bytes + _AHEAD_COPIES * ahead, limit),
        is_spherical=settings.is_spherical,
        weights=weights,
        centers=None if name else init,
        centers_name="init",
    )
    return Batches(ready, placement, ahead)


def best_start(batches: Batches, init: str | Array, settings: Settings) -> tuple[Array, Engine]:
    """The best start, beside the batches, and the sample of X that has judged it."""
    ready, k = batches.ready, settings.k
    is_random = isinstance(init, str) and init in RANDOM_SEEDINGS
    count = settings.n_init if is_random else 1
    draws = batches.draw(settings.init_size, count + 1, settings.rng(SAMPLING))
    judge = next(draws)
    starts: Iterable[Array]
    if not isinstance(init, str):
        assert ready.centers is not None
        starts = (ready.centers[at : at + k, :] for at in range(0, init.shape[0], k))
        count = init.shape[0] // k
    elif settings.init_size == ready.X.shape[0]:  # a draw by weight would miss rows
        starts = (SEEDINGS[init](ready.engine, k, settings.rng(SEEDING, i)) for i in range(count))
    else:
        samples = draws if count > 1 else [judge]
        starts = (SEEDINGS[init](s, k, settings.rng(SEEDING, i)) for i, s in enumerate(samples))
    starts = (beside(judge.data, start) for start in starts)
    return min(starts, key=partial(_inertia, judge)) if count > 1 else next(iter(starts)), judge


def _inertia(engine: Engine, centers: Array) -> float:
    return float(total(engine.data, engine.assign(centers)[1]))
