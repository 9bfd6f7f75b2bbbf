"""A whole fit: seed, iterate, and keep the best of the starts."""

from dataclasses import dataclass

import numpy as np

from .._engines.protocol import Engine
from .._engines.scatter_add import count_labels
from .._namespace import Array
from .lloyd import Rules, Run, lloyd
from .monitor import Monitor
from .seeding import RANDOM_SEEDINGS, SEEDINGS


@dataclass(frozen=True, slots=True)
class Fit:
    run: Run
    labels: Array
    counts: Array
    inertia: float


def fit(
    engine: Engine,
    k: int,
    init: str | Array,
    n_init: int,
    seed: int,
    rules: Rules,
    monitor: Monitor,
) -> Fit:
    data, xp = engine.data, engine.data.xp
    is_random = isinstance(init, str) and init in RANDOM_SEEDINGS
    best = None
    for start in range(n_init if is_random else 1):
        monitor.start = start
        centers = init
        if isinstance(init, str):
            centers = SEEDINGS[init](engine, k, np.random.default_rng((seed, start)))
        engine.forget()
        run = lloyd(engine, centers, rules, monitor)
        inertia = float(xp.sum(data.weigh(engine.costs(run.centers, engine.labels))))
        if best is None or inertia < best.inertia:
            best = Fit(run, engine.labels, _counts(engine, run), inertia)
        if monitor.stopped:
            break
    assert best is not None
    return best


def _counts(engine: Engine, run: Run) -> Array:
    data = engine.data
    if data.weights is None and data.wide == data.xp.float64:  # float32 counts only to 2^24
        return data.xp.astype(run.members, data.xp.int64)
    return count_labels(engine.labels, run.centers.shape[0])
