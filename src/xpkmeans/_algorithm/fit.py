"""A whole fit: seed, iterate, refine, and keep the best of the starts."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from .._data import Data
from .._engines.protocol import Engine
from .._engines.scatter_add import count_labels
from .._namespace import Array
from .deep import search_deeply
from .line import solve_line
from .lloyd import Rules
from .monitor import Monitor
from .search import Search
from .seeding import RANDOM_SEEDINGS, SEEDINGS
from .swaps import swap_centers


@dataclass(frozen=True, slots=True)
class Plan:
    k: int
    n_init: int
    seed: int
    refine: Literal["auto"] | bool
    rules: Rules


def fit(engine: Engine, init: str | Array, plan: Plan, monitor: Monitor) -> Search:
    """The search that ended with the lowest inertia."""
    is_random = isinstance(init, str) and init in RANDOM_SEEDINGS
    winner = _search(engine, init, plan, 0, monitor)
    for start in range(1, plan.n_init if is_random else 1):
        if monitor.stopped:
            break
        search = _search(engine, init, plan, start, monitor)
        if search.best.inertia < winner.best.inertia:
            winner = search
    return winner


def count_rows(search: Search) -> Array:
    data, best = search.data, search.best
    if data.weights is None and data.wide == data.xp.float64:  # float32 counts only to 2^24
        return data.xp.astype(best.members, data.xp.int64)
    return data.add(_count_labels, best.labels, best.centers.shape[0])


def _count_labels(part: Data, labels: Array, k: int) -> Array:
    return count_labels(labels, k)


def _search(engine: Engine, init: str | Array, plan: Plan, start: int, monitor: Monitor) -> Search:
    name = init if isinstance(init, str) else None
    rng = np.random.default_rng((plan.seed, start))
    if name is not None:
        monitor.begin("seeding", start)
        engine.forget()  # frees the last start's bounds
        init = SEEDINGS[name](engine, plan.k, rng)
    monitor.begin("lloyd", start)
    search = Search(engine, init, plan.rules, monitor)
    is_deep = plan.refine is True
    # A run that `max_iter` cut short is in no local minimum yet.
    if is_deep or (plan.refine == "auto" and name == "auto" and search.best.converged):
        monitor.begin("refine", start)
        swap_centers(search)
    if is_deep and engine.data.X.shape[1] == 1:
        solve_line(search)
    elif is_deep:
        search_deeply(search, rng)
    return search
