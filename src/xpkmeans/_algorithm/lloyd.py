"""Lloyd's iteration and its stopping rules."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from .._engines.protocol import Engine
from .._namespace import Array
from .empty import REPAIRS, Repair, take_farthest
from .update import Update, means, review, settle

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


def lloyd(engine: Engine, centers: Array, rules: Rules, watch: Watch) -> Run:
    """Iterate from `centers`. On return, `engine.labels` name the nearest of the run's centres."""
    run, repair = Run(centers), REPAIRS[rules.on_empty]
    steps = partial(means, engine.data), partial(review, engine.data)
    with engine.iterating(centers, *steps) as iterate:
        is_labelled = is_stopped = False
        while len(run.distortion) < rules.max_iter and not run.converged and not is_stopped:
            update = settle(engine, *iterate(run.centers, False))
            n_relocated = run.n_relocated
            update = _fill_empty(engine, run, update, repair)
            if run.distortion and run.n_relocated == n_relocated:
                is_labelled = update.n_moved == 0
                fall = run.distortion[-1] - update.distortion
                run.converged = is_labelled or fall < rules.tol * run.distortion[-1]
            # The same partition has the same means. Keeping their bits keeps the labels exact.
            if not is_labelled:
                run.centers = update.centers
            run.distortion.append(run.distortion[-1] if is_labelled else update.distortion)
            is_stopped = watch(run.centers, run.distortion)

        # The last update moved the centres, so label once more. That can empty a cluster.
        lowest = math.inf
        while not is_labelled:
            update = settle(engine, *iterate(run.centers, True))
            is_labelled = not update.n_empty or update.distortion >= lowest
            if not is_labelled:
                lowest = update.distortion
                run.centers = _fill_empty(engine, run, update, repair).centers
                repair = take_farthest  # unlike a split, it always lowers the distortion
    run.last = update
    return run


def _fill_empty(engine: Engine, run: Run, update: Update, repair: Repair) -> Update:
    repaired = repair(engine, run.centers, update) if update.n_empty else update
    run.n_relocated += update.n_empty - repaired.n_empty
    return repaired
