"""Lloyd's iteration and its stopping rules."""

from dataclasses import dataclass, field

from .._engines.protocol import Engine
from .._namespace import Array
from .empty import REPAIRS, Repair, take_farthest
from .monitor import Monitor
from .update import Update, draft, settle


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
    n_empty: int = 0
    """More than 0 only if the data has fewer distinct rows than clusters."""


def lloyd(engine: Engine, centers: Array, rules: Rules, monitor: Monitor) -> Run:
    """Iterate from `centers`. On return, `engine.labels` name the nearest of the run's centres."""
    run = Run(centers)
    iterate = engine.repeated(lambda centers: draft(engine, engine.step(centers)))
    repair = REPAIRS[rules.on_empty]
    while len(run.distortion) < rules.max_iter and not run.converged and not monitor.stopped:
        update = settle(engine, iterate(run.centers))
        relocated_before = run.n_relocated
        repaired = _fill_empty(engine, run, update, repair)
        is_steady = bool(run.distortion) and run.n_relocated == relocated_before
        if is_steady and update.n_moved == 0:
            # The same partition has the same means. Keeping their bits keeps the labels exact.
            run.converged = True
            run.distortion.append(run.distortion[-1])
            monitor.report(run.centers, run.distortion)
            return run
        if is_steady:
            run.converged = (
                run.distortion[-1] - repaired.distortion < rules.tol * run.distortion[-1]
            )
        run.centers = repaired.centers
        run.distortion.append(repaired.distortion)
        monitor.report(run.centers, run.distortion)

    # The last update moved the centres, so label once more. That can empty a cluster.
    lowest = float("inf")
    while (update := settle(engine, iterate(run.centers))).n_empty and update.distortion < lowest:
        lowest = update.distortion
        run.centers = _fill_empty(engine, run, update, repair).centers
        repair = take_farthest  # unlike a split, it always lowers the distortion
    run.n_empty = update.n_empty
    return run


def _fill_empty(engine: Engine, run: Run, update: Update, repair: Repair) -> Update:
    repaired = repair(engine, run.centers, update) if update.n_empty else update
    run.n_relocated += update.n_empty - repaired.n_empty
    run.n_empty = repaired.n_empty
    return repaired
