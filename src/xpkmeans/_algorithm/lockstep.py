"""Fits of stacked problems, whose Lloyd iterations share every pass and every read."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from .._engines.base import ClusterStats, Engine
from .._ops.data import Data
from .._ops.namespace import Array, to_host
from .lloyd import Rules, Run
from .monitor import Monitor
from .restarts import (
    Outcome,
    Plan,
    beats,
    count_rows,
    count_starts,
    finish,
    is_refined,
    outcome_of,
    seed,
)
from .update import means, review, settle_each


def fit_together(
    engine: Engine,
    alone: Callable[[int], Engine],
    init: str | Array,
    plan: Plan,
    monitors: Sequence[Monitor],
) -> list[Outcome]:
    """What `fit` reaches for each problem p, with the seed `plan.seed + p`.

    Seeding, repairs and refinement differ too much between problems to share passes. They run on
    the engine that `alone` makes for one problem.
    """
    name = init if isinstance(init, str) else None
    plans = [replace(plan, seed=plan.seed + p) for p in range(len(monitors))]
    winners: dict[int, Outcome] = {}
    for start in range(count_starts(init, plan)):
        live = [p for p, monitor in enumerate(monitors) if not monitor.stopped]
        if not live:
            break
        rngs, centers = {}, init
        if name is not None:
            seeds = {p: winner.centers for p, winner in winners.items()}  # for those that stopped
            for p in live:
                seeds[p], rngs[p] = seed(alone(p), name, plans[p], start, monitors[p])
            centers = engine.data.xp.concat(list(seeds.values()))
        for p in live:
            monitors[p].begin("lloyd", start)
        for p, (run, outcome) in _descend(engine, centers, plan.rules, monitors, live).items():
            if not run.is_labelled or is_refined(name, plan, run.converged):
                run.is_labelled = False  # on its own engine
                search = finish(alone(p), run, name, plans[p], start, rngs.get(p), monitors[p])
                outcome = outcome_of(search)
            if p not in winners or beats(outcome.inertia, winners[p].inertia):
                winners[p] = outcome
    return list(winners.values())


def _descend(
    engine: Engine, centers: Array, rules: Rules, monitors: Sequence[Monitor], live: list[int]
) -> dict[int, tuple[Run, Outcome]]:
    """The runs of the `live` problems, and the outcomes of those that are labelled."""
    data, xp, b = engine.data, engine.data.xp, len(monitors)
    runs = {p: Run(None) for p in live}
    centers, stats = _iterate(engine, centers, rules, monitors, runs)
    labels, counts = engine.labels, count_rows(data, engine.labels, stats.members)
    engine.reset()
    costs = data.weigh(engine.costs(centers, labels))
    inertias = to_host(xp.sum(xp.reshape(costs, (b, -1)), axis=1)).tolist()
    found = {}
    for p, run in runs.items():
        arrays = share(centers, p, b), share(labels, p, b), share(counts, p, b)
        run.centers = arrays[0] if run.is_labelled else run.centers
        found[p] = run, Outcome(*arrays, inertias[p], run.distortion, run.converged, 0, 0)
    return found


def _iterate(
    engine: Engine, centers: Array, rules: Rules, monitors: Sequence[Monitor], runs: dict[int, Run]
) -> tuple[Array, ClusterStats]:
    """`lloyd` for all runs. One that meets an empty cluster is left at the centres that gave it."""
    data, b = engine.data, len(monitors)
    pending, running = list(runs), list(runs)
    is_running = _mask(data, running)

    def update(stats: ClusterStats, before: Array) -> Array:
        has_moved = data.xp.reshape(stats.moved, (b,)) > 0
        return _choose(data, is_running & has_moved, means(data, stats, before), before)

    with engine.iterating(centers, update, partial(review, data)) as iterate:
        while pending:
            stats, following, verdict = iterate(centers, not running)
            updates = settle_each(engine, stats, following, verdict)
            if updates[0].centers is not following:  # the moments were taken again
                is_moving = _mask(data, [p for p in running if updates[p].n_moved])
                following = _choose(data, is_moving, updates[0].centers, following)
            for p in pending:
                run = runs[p]
                if updates[p].n_empty:
                    run.centers = share(centers, p, b)
                elif not run.goes_on(rules):
                    run.is_labelled = True
                else:
                    run.record(updates[p], rules)
                    if monitors[p].is_watched:
                        run.is_stopped = monitors[p].report(share(following, p, b), run.distortion)
            pending = [p for p in pending if not (updates[p].n_empty or runs[p].is_labelled)]
            n_running, running = len(running), [p for p in pending if runs[p].goes_on(rules)]
            if len(running) < n_running:
                is_running &= _mask(data, running)  # in place, since a recording may read it
            centers = following
    return centers, updates[0].stats


def share(array: Array, problem: int, n_problems: int) -> Array:
    """One problem's run of a stacked array."""
    size = array.shape[0] // n_problems
    return array[problem * size : (problem + 1) * size, ...]


def _mask(data: Data, problems: list[int]) -> Array:
    listed = set(problems)
    return data.put([p in listed for p in range(data.n_problems)], data.xp.bool)


def _choose(data: Data, is_new: Array, new: Array, old: Array) -> Array:
    """Stacked centres: the new ones of some problems, and the old ones of the others."""
    xp, shape = data.xp, (data.n_problems, -1)
    old = xp.reshape(xp.astype(old, new.dtype, copy=False), shape)
    return xp.reshape(xp.where(is_new[:, None], xp.reshape(new, shape), old), new.shape)
