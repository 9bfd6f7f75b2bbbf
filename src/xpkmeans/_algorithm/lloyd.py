"""Lloyd's iteration and its stopping rules."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from .._engines.base import Engine, Iterate
from .._ops.formulas import has_converged
from .._ops.namespace import Array
from .empty import REPAIRS, Repair, take_farthest
from .update import Review, Update, means, review, settle

Watch: TypeAlias = Callable[[Array, list[float]], bool]
"""(an iteration's centres, the distortions so far) -> whether to stop."""


@dataclass(frozen=True, slots=True)
class Rules:
    max_iter: int
    tol: float
    on_empty: str


@dataclass(slots=True)
class Run:
    """What Lloyd's iteration has reached."""

    centers: Array
    distortion: list[float] = field(default_factory=list)
    converged: bool = False
    n_relocated: int = 0
    last: Update | None = None
    """That of the final labels. Its clusters are empty only for want of distinct rows."""
    is_labelled: bool = False
    """Whether the engine's labels name the nearest of the centres."""
    is_stopped: bool = False

    def goes_on(self, rules: Rules) -> bool:
        return len(self.distortion) < rules.max_iter and not (self.converged or self.is_stopped)

    def record(self, update: Update, rules: Rules, n_relocated: int = 0) -> None:
        """Count an iteration, and apply the stopping rules to it unless it had a repair."""
        history = self.distortion
        if history and not n_relocated:
            self.is_labelled = update.n_moved == 0
            before = history[-1]
            self.converged = has_converged(before, update.distortion, update.n_moved, rules.tol)
        history.append(history[-1] if self.is_labelled else update.distortion)


def lloyd(engine: Engine, run: Run, rules: Rules, watch: Watch, may_stride: bool) -> Run:
    """Carry `run` to its end. On return, `engine.labels` name the nearest of its centres.

    With `may_stride`, iterations that leave nothing to decide may pass without `watch`.
    """
    repair = REPAIRS[rules.on_empty]
    steps = partial(means, engine.data), partial(review, engine.data)
    with engine.iterating(run.centers, *steps) as iterate:
        while run.goes_on(rules):
            most = rules.max_iter - len(run.distortion) - 1 if may_stride else 0
            found = _advance(engine, iterate, run, rules, most)
            update = _fill_empty(engine, run, found, repair)
            run.record(update, rules, found.n_empty - update.n_empty)
            # The same partition has the same means. Keeping their bits keeps the labels exact.
            if not run.is_labelled:
                run.centers = update.centers
            run.is_stopped = watch(run.centers, run.distortion)

        # The last update moved the centres, so label once more. That can empty a cluster.
        lowest = math.inf
        while not run.is_labelled:
            update = _advance(engine, iterate, run, rules, 0)
            run.is_labelled = not update.n_empty or update.distortion >= lowest
            if not run.is_labelled:
                lowest = update.distortion
                run.centers = _fill_empty(engine, run, update, repair).centers
                repair = take_farthest  # unlike a split, it always lowers the distortion
    run.last = update
    return run


def _advance(engine: Engine, iterate: Iterate[Review], run: Run, rules: Rules, most: int) -> Update:
    """The next iteration's update, once the engine has made up to `most` others by itself."""
    if stride := engine.stride(run.centers, run.distortion, most, rules.tol):
        run.centers = stride.before
        return settle(engine, stride.stats, stride.centers, Review(*stride.review))
    return settle(engine, *iterate(run.centers, not run.goes_on(rules)))


def _fill_empty(engine: Engine, run: Run, update: Update, repair: Repair) -> Update:
    repaired = repair(engine, run.centers, update) if update.n_empty else update
    run.n_relocated += update.n_empty - repaired.n_empty
    return repaired
