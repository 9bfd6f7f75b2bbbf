"""One start's best solution so far, and attempts to better it."""

from dataclasses import dataclass

from .._engines.protocol import Engine
from .._namespace import Array
from .lloyd import Rules, Run, lloyd
from .monitor import Monitor

# An attempt that ends in the same minimum differs by rounding, or by where `tol` stopped it.
_LEAST_GAIN = 1e-9


@dataclass(frozen=True, slots=True)
class Solution:
    """The outcome of a Lloyd run, in arrays of its own."""

    centers: Array
    labels: Array
    members: Array
    weights: Array
    errors: Array
    """(k,): each cluster's sum of squares about its mean."""
    inertia: float
    converged: bool
    n_empty: int


class Search:
    def __init__(self, engine: Engine, centers: Array, rules: Rules, monitor: Monitor) -> None:
        """Run Lloyd's iteration from `centers`."""
        self.engine, self.data, self.rules, self.monitor = engine, engine.data, rules, monitor
        engine.forget()
        run = lloyd(engine, centers, rules, monitor.report)
        self.best = self._solution(run)
        self.distortion, self.n_relocated = run.distortion, run.n_relocated

    @property
    def stopped(self) -> bool:
        return self.monitor.stopped

    def attempt(self, centers: Array, patience: int) -> bool:
        """Resume Lloyd from `centers`, bounds kept, and keep the outcome if its inertia is lower.

        A run that is not ahead after `patience` iterations is dropped.
        """
        target = self.best.inertia * (1 - max(self.rules.tol, _LEAST_GAIN))

        def is_hopeless(centers: Array, history: list[float]) -> bool:
            self.monitor.tick()
            return len(history) >= patience and history[-1] >= target

        run = lloyd(self.engine, centers, self.rules, is_hopeless)
        if run.distortion[-1] >= target:
            return False
        self.best = self._solution(run)
        self.distortion.append(self.best.inertia)
        self.n_relocated += run.n_relocated
        self.monitor.report(self.best.centers, self.distortion)
        return True

    def _solution(self, run: Run) -> Solution:
        data, xp, labels, last = self.data, self.data.xp, self.engine.labels, run.last
        assert last is not None
        inertia = float(xp.sum(data.weigh(self.engine.costs(run.centers, labels))))
        # The engine's next run may overwrite these.
        labels, members, weights, errors = (
            xp.asarray(array, copy=True)
            for array in (labels, last.tally.members, last.tally.weights, last.errors)
        )
        return Solution(
            run.centers, labels, members, weights, errors, inertia, run.converged, last.n_empty
        )
