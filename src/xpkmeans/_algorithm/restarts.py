"""A whole fit: seed, iterate, refine, and keep the best of the starts."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from .._engines.base import Engine
from .._ops.data import Data, PerRow
from .._ops.namespace import Array
from .._ops.pairwise import TIE
from .._ops.scatter import clusters_of, count_labels
from .lloyd import Rules, Run
from .monitor import Monitor
from .refinement.deep import search_deeply
from .refinement.line import solve_line
from .refinement.search import Search
from .refinement.swaps import swap_centers
from .seeding import RANDOM_SEEDINGS, SEEDINGS


@dataclass(frozen=True, slots=True)
class Plan:
    k: int
    n_init: int
    seed: int
    refine: Literal["auto"] | bool
    rules: Rules


class Outcome(NamedTuple):
    """What a fit has reached, in the engine's units."""

    centers: Array
    labels: PerRow
    counts: Array
    inertia: float
    distortion: list[float]
    converged: bool
    n_relocated: int
    n_empty: int


def fit(engine: Engine, init: str | Array, plan: Plan, monitor: Monitor) -> Search:
    """The search that ended with the lowest inertia."""
    winner = _search(engine, init, plan, 0, monitor)
    for start in range(1, count_starts(init, plan)):
        if monitor.stopped:
            break
        search = _search(engine, init, plan, start, monitor)
        if beats(search.best.inertia, winner.best.inertia):
            winner = search
    return winner


def beats(inertia: float, earlier: float) -> bool:
    """Starts often end in one partition, and rounding must not choose among its numberings."""
    return inertia < (1 - TIE) * earlier


def count_starts(init: str | Array, plan: Plan) -> int:
    return plan.n_init if isinstance(init, str) and init in RANDOM_SEEDINGS else 1


def seed(
    engine: Engine, name: str, plan: Plan, start: int, monitor: Monitor
) -> tuple[Array, np.random.Generator]:
    """A start's centres, and its random numbers from there on."""
    rng = _random_numbers(plan, start)
    monitor.begin("seeding", start)
    engine.reset()  # frees the last start's bounds
    return SEEDINGS[name](engine, plan.k, rng), rng


def is_refined(name: str | None, plan: Plan, converged: bool) -> bool:
    # A run that `max_iter` cut short is in no local minimum yet.
    return plan.refine is True or (plan.refine == "auto" and name == "auto" and converged)


def finish(
    engine: Engine,
    run: Run,
    name: str | None,
    plan: Plan,
    start: int,
    rng: np.random.Generator | None,
    monitor: Monitor,
) -> Search:
    """Carry a start's run to its end, and refine it. `rng` is its seeding's, if it had one."""
    monitor.begin("lloyd", start)
    search = Search(engine, run, plan.rules, monitor)
    if is_refined(name, plan, search.best.converged):
        monitor.begin("refine", start)
        swap_centers(search)
    if plan.refine is True and engine.data.X.shape[1] == 1:
        solve_line(search)
    elif plan.refine is True:
        search_deeply(search, rng or _random_numbers(plan, start))
    return search


def outcome_of(search: Search) -> Outcome:
    best = search.best
    counts = count_rows(search.data, best.labels, best.members)
    return Outcome(
        best.centers, best.labels, counts, best.inertia,
        search.distortion, best.converged, search.n_relocated, best.n_empty,
    )  # fmt: skip


def count_rows(data: Data, labels: PerRow, members: Array) -> Array:
    if data.weights is None and data.wide == data.xp.float64:  # float32 counts only to 2^24
        return data.xp.astype(members, data.xp.int64)
    return data.add(_count_labels, labels, members.shape[0])


def _count_labels(part: Data, labels: Array, k: int) -> Array:
    return count_labels(clusters_of(part, labels, k), k)


def _random_numbers(plan: Plan, start: int) -> np.random.Generator:
    return np.random.default_rng((plan.seed, start))


def _search(engine: Engine, init: str | Array, plan: Plan, start: int, monitor: Monitor) -> Search:
    name = init if isinstance(init, str) else None
    centers, rng = (init, None) if name is None else seed(engine, name, plan, start, monitor)
    return finish(engine, Run(centers), name, plan, start, rng, monitor)
