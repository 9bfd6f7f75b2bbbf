"""One start's best solution so far, and attempts to better it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._engines.base import Engine, Update
from ..._ops.data import PerRow
from ..._ops.namespace import Array, to_host
from ..._ops.per_row import copy, totals_by_label
from ..lloyd import Rules, Run, lloyd
from ..monitor import Monitor
from ..update import errors_about

# An attempt that ends in the same minimum differs by rounding, or by where `tol` stopped it.
_LEAST_GAIN = 1e-9
# A trial is dropped once this many more iterations, at its present pace, would not be enough.
_HORIZON = 10
# The first iterations after a change say little of its pace.
_LEAST_ITERATIONS = 3
# The inertia follows from the sums about the anchors, unless those are this many times as large.
_CANCELLATION = 16


@dataclass(frozen=True, slots=True)
class Solution:
    """The outcome of a Lloyd run, in arrays of its own."""

    centers: Array
    labels: PerRow
    members: Array
    weights: Array
    errors: Array
    """(k,): each cluster's sum of squares about its mean."""
    inertias: NDArray[np.float64]
    """The same about its centre, on the host."""
    inertia: float
    converged: bool
    n_empty: int


class Search:
    def __init__(
        self,
        engine: Engine,
        run: Run,
        last: Update,
        rules: Rules,
        monitor: Monitor,
        least_gain: float,
    ) -> None:
        """Begin with a run that has just ended on `engine`, and its last update.

        An attempt must lower the inertia by the share `least_gain`.
        """
        self.engine, self.data, self.rules, self.monitor = engine, engine.data, rules, monitor
        self.best, self.least_gain = self._solution(run, last), least_gain
        self.distortion, self.n_relocated = run.distortion, run.n_relocated

    @property
    def is_over(self) -> bool:
        """Whether the callback has ended the fit, or nothing is left to gain."""
        best = self.best
        is_settled = best.centers.shape[0] in (1, self.rules.n_fixed)
        is_optimal = best.inertia == 0 or best.n_empty > 0 or is_settled
        return is_optimal or self.monitor.stopped

    def explore(self, centers: Array, rules: Rules, target: float = math.inf) -> tuple[Run, Update]:
        """Resume Lloyd from `centers`, bounds kept, while it may yet reach `target`."""

        def is_hopeless(centers: Array, history: list[float]) -> bool:
            self.monitor.tick()
            if len(history) < _LEAST_ITERATIONS:
                return False
            return history[-1] - _HORIZON * (history[-2] - history[-1]) >= target

        run = Run(is_hopeless, sees_every_iteration=True)
        centers = self.data.metric.project(self.data, centers, self.best.centers[:1, :])
        return run, lloyd(self.engine, centers, {0: run}, rules)

    def attempt(self, centers: Array, rules: Rules) -> bool:
        """Explore from `centers`, and keep the outcome if its inertia is lower."""
        target = self.best.inertia * (1 - max(min(rules.tol, self.least_gain), _LEAST_GAIN))
        run, last = self.explore(centers, rules, target)
        if run.distortion[-1] >= target:
            return False
        found = self._solution(run, last)
        if found.inertia >= self.best.inertia:  # squares that underflow can make the two disagree
            return False
        self.best = found
        self.distortion.append(self.best.inertia)
        self.n_relocated += run.n_relocated
        self.monitor.report(self.best.centers, self.distortion)
        return True

    def _solution(self, run: Run, last: Update) -> Solution:
        data, xp, labels = self.data, self.data.xp, self.engine.labels
        inertias = errors_about(data, last.stats, run.centers)
        if data.wide != xp.float64 or xp.any(last.stats.scatter > _CANCELLATION * inertias):
            costs = self.engine.costs(run.centers, labels)
            inertias = totals_by_label(data, labels, costs, inertias.shape[0])
            del costs
        inertias = to_host(inertias).astype(float)
        # The engine's next run may overwrite these.
        labels = data.map(copy, labels)
        members, weights, errors = (
            copy(data, array) for array in (last.stats.members, last.stats.weights, last.errors)
        )
        return Solution(
            run.centers,
            labels,
            members,
            weights,
            errors,
            inertias,
            math.fsum(inertias),
            run.converged,
            last.n_empty,
        )
