"""Lloyd's iteration (Lloyd, 1982) and its stopping rules, for one problem or a stack of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from .._engines.base import Engine, Lookahead, Update
from .._ops.data import PerRow
from .._ops.formulas import has_converged
from .._ops.namespace import Array, share
from .._ops.pairwise import TIE
from .empty import REPAIRS
from .update import MeanRule, choose_by_problem, make_precise, update_for

DEFAULT_TOL = 2e-5
"""The largest to end within 0.2% of scikit-learn's default inertia (`python -m benchmarks tol`)."""

Watch: TypeAlias = Callable[[Array, list[float]], bool]
"""(an iteration's centres, the distortions so far) -> whether to stop."""
Assignment: TypeAlias = Callable[[Engine, Array], PerRow]
"""(the engine, centres) -> labels: an assignment step in place of each row's nearest centre."""


class Rules(NamedTuple):
    max_iter: int
    tol: float
    on_empty: str
    assignment: Assignment | None = None
    """For one problem only."""
    is_brief: bool = False
    """Whether the iteration that meets `tol` only labels, which spares the run a pass."""
    n_fixed: int = 0
    """So many centres, first in order, never move. For one problem only."""


@dataclass(slots=True)
class Run:
    """One problem's progress in Lloyd's iteration."""

    watch: Watch | None = None
    sees_every_iteration: bool = False
    """Otherwise iterations that leave nothing to decide may pass without `watch`."""
    centers: Array = None
    """Those at which `lloyd` left it."""
    distortion: list[float] = field(default_factory=list)
    converged: bool = False
    is_stopped: bool = False
    is_labelled: bool = False
    """Whether the engine's labels name the nearest of the centres, which ends the run."""
    n_relocated: int = 0
    has_stalled: bool = False
    """Whether a repair has failed to lower the distortion, as a split may where centres round."""
    repaired_at: float = math.inf
    """The distortion that the last repair after the iterations was sure to lower, if it could."""

    def goes_on(self, rules: Rules) -> bool:
        return len(self.distortion) < rules.max_iter and not (self.converged or self.is_stopped)


def lloyd(
    engine: Engine, centers: Array, runs: dict[int, Run], rules: Rules, first: Update | None = None
) -> Update:
    """Carry the runs, by problem, from `centers` to their ends. Returns the last update.

    `first` is the first iteration's update, if the engine has just made it.

    Stacked problems share every pass and every read. A repair does not, so a stacked run that meets
    an empty cluster is left unlabelled at the centres that gave it, to go on by itself.
    """
    data, pending = engine.data, dict(runs)
    b, rule = data.n_problems, MeanRule(data, rules.n_fixed)
    while pending:
        update, first = first or _iterate(engine, centers, rule, pending, rules), None
        centers = update.centers
        for p, run in list(pending.items()):
            run.distortion += update.fused[p] if update.fused else ()
            must_leave = b > 1 and update.problems[p].n_empty
            if not must_leave:
                centers = _conclude(engine, run, update, p, rules)
            if must_leave or run.is_labelled:
                own = share(update.before, p, b)  # if they are means, they fit `data.dtype`
                run.centers = own if must_leave else data.xp.astype(own, data.dtype, copy=False)
                del pending[p]
        if 0 < len(pending) < b:  # those that have ended keep their centres, and so their labels
            centers = choose_by_problem(
                data, [p in pending for p in range(b)], centers, update.before
            )
    return update


def iterate_once(engine: Engine, centers: Array, n_fixed: int = 0) -> Update:
    """A `first` iteration for `lloyd`."""
    engine.reset()
    return _apply(engine, centers, MeanRule(engine.data, n_fixed))


def _apply(engine: Engine, centers: Array, rule: MeanRule) -> Update:
    """An iteration that the engine does not fuse."""
    return make_precise(engine, rule, engine.apply(rule, engine.update_labels(centers), centers))


def _iterate(
    engine: Engine, centers: Array, rule: MeanRule, runs: dict[int, Run], rules: Rules
) -> Update:
    """The next iteration's update, once the engine has made any others that it may."""
    if rules.assignment is not None:
        return update_for(engine, rules.assignment(engine, centers), centers, rules.n_fixed)
    if rules.n_fixed:
        return _apply(engine, centers, rule)
    ahead = [Lookahead()] * engine.data.n_problems
    for p, run in runs.items():
        if run.goes_on(rules) and not run.sees_every_iteration:
            history = run.distortion
            n_fused = rules.max_iter - len(history) - 1
            ahead[p] = Lookahead(n_fused, rules.tol, history[-1] if history else math.inf)
    return make_precise(engine, rule, engine.iterate(centers, rule, ahead))


def _conclude(engine: Engine, run: Run, update: Update, problem: int, rules: Rules) -> Array:
    """Apply the rules to one problem's iteration. Returns the centres of the next."""
    history, found = run.distortion, update.problems[problem]
    if not run.goes_on(rules):
        # The last update moved the centres, so this one only labels. That can empty a cluster.
        run.is_labelled = not found.n_empty or found.distortion >= run.repaired_at
        if run.is_labelled:
            return update.centers
        if run.has_stalled or rules.on_empty == "farthest":
            run.repaired_at = found.distortion
        centers, run.has_stalled = _repair(engine, run, update, rules).centers, True
        return centers

    repaired = _repair(engine, run, update, rules) if found.n_empty else update
    final = repaired.problems[problem]
    if history and final.n_empty == found.n_empty:
        run.is_labelled = found.n_moved == 0
        run.converged = has_converged(history[-1], final.distortion, found.n_moved, rules.tol)
        if rules.is_brief and run.converged and not found.n_empty:
            run.is_labelled = True
            return update.centers
    # The same partition has the same means. Keeping their bits keeps the labels exact.
    history.append(history[-1] if run.is_labelled else final.distortion)
    if run.watch is not None:
        centers = update.before if run.is_labelled else repaired.centers
        run.is_stopped = run.watch(share(centers, problem, engine.data.n_problems), history)
    return repaired.centers


def _repair(engine: Engine, run: Run, update: Update, rules: Rules) -> Update:
    """Unlike a split, taking the farthest rows always lowers the distortion."""
    is_empty = update.stats.members[:, None] == 0
    repaired = REPAIRS["farthest" if run.has_stalled else rules.on_empty](engine, update)
    run.n_relocated += update.n_empty - repaired.n_empty
    run.has_stalled |= repaired.distortion > (1 - TIE) * update.distortion
    if rules.assignment is None:
        return repaired
    # The step may forbid the repaired labels, so only the centres that had no rows move.
    return update._replace(centers=engine.data.xp.where(is_empty, repaired.centers, update.centers))
