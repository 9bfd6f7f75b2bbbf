"""The means and their review, compiled, so that one iteration can follow another without Python."""

import math
from typing import NamedTuple

import numpy as np

from ..._data import Data
from ..._formulas import (
    direction,
    has_converged,
    is_blurred,
    is_sharp,
    is_uneventful,
    mean,
    scatter_change,
)
from ..._namespace import Array
from ..protocol import Stride
from .jit import callable_in_kernels, kernel
from .labeller import Labeller
from .moments import Moments
from .plan import cluster_job
from .pool import Job, bind, run
from .simd.arithmetic import fill, lane, to_float32, to_float64, total, vector_of, where
from .simd.memory import load, store
from .simd.primitive import keep_rolled
from .sums import WIDTH, Totals
from .tasks import Tasks, claim
from .tuning import MOST_STRIDE, WORK_PER_PAUSE
from .unfiltered import Unfiltered

callable_in_kernels(mean, direction, scatter_change, is_blurred)
callable_in_kernels(is_uneventful, is_sharp, has_converged)

# A stride's log: the iterations in it, the most that it may have, the stopping rule's terms, and
# from there on the distortions.
_COUNT, _MOST, _TOL, _LAST, _DISTORTIONS = range(5)


class _Update(NamedTuple):
    before: Array
    """(k, d): the centres that gave the labels."""
    means: Array
    """Padded like the totals, and rounded to the dtype of centres."""
    figures: Array
    """(k, 4): each cluster's share of the first four figures of a report."""


class Strider:
    """For one run, or several that keep its bounds."""

    def __init__(self, data: Data, labeller: Labeller | Unfiltered, moments: Moments) -> None:
        self._dtype, self._labeller, self._moments = data.dtype, labeller, moments
        totals, (k, d) = moments.totals, labeller.centers.shape
        self._update = _Update(labeller.centers, np.zeros(totals.anchors.shape), np.empty((k, 4)))
        self._report, self._log = np.empty(5), np.empty(_DISTORTIONS + MOST_STRIDE)
        self._most = min(WORK_PER_PAUSE // labeller.work, MOST_STRIDE)
        kind = data.dtype == np.float32, data.is_spherical
        calls = [bind(_write_means, None, totals, self._update, *kind)]
        if data.is_spherical:
            calls.insert(0, bind(_write_directions, None, totals, self._update, data.epsilons))
        checks = moments.moves, moments.is_stale, labeller.credits
        outputs = self._report, self._log, labeller.goes_on
        concluding = bind(_conclude, None, self._update, *checks, *outputs)
        self._jobs = *(cluster_job(k, 2 * d, call) for call in calls), Job(1, 0, [concluding])

    def stride(
        self, centers: Array, history: list[float], most: int, tol: float, is_tallied: bool
    ) -> Stride:
        """As `Engine.stride`. If `is_tallied`, the first pass has been made."""
        labeller, moments, log = self._labeller, self._moments, self._log
        log[:_DISTORTIONS] = 0, min(most, self._most), tol, history[-1] if history else math.inf
        labeller.centers[...] = centers
        while self._iterate(is_tallied):
            is_tallied = False
        moments.tally.moved[()] = self._report[4]
        if count := int(log[_COUNT]):
            history += log[_DISTORTIONS : _DISTORTIONS + count].tolist()
            centers = labeller.centers.astype(self._dtype)
        means = self._update.means[:, : centers.shape[1]].astype(self._dtype)
        return Stride(centers, moments.tally, means, (self._update.figures[:, 0], self._report))

    def _iterate(self, is_tallied: bool) -> bool:
        """At least one iteration. True if the last has left nothing to decide."""
        labeller, moments = self._labeller, self._moments
        labeller.goes_on[0] = True
        if labeller.is_steady and not is_tallied:
            jobs = *labeller.jobs, *moments.jobs, *self._jobs
            n_done = run(*jobs, rounds=MOST_STRIDE + 1, goes_on=labeller.goes_on)
            # A round is cut short only by centres that the labeller must first prepare for.
            is_tallied = n_done % len(jobs) == 0
            if is_tallied and not moments.mend(labeller.centers):
                return False
        if not is_tallied:
            labeller.label(labeller.centers)
            run(*moments.jobs)
            moments.mend(labeller.centers)
        labeller.goes_on[0] = True
        run(*self._jobs)
        return bool(labeller.goes_on)


@kernel
def _write_directions(
    totals: Totals, update: _Update, epsilons: tuple[float, float], tasks: Tasks
) -> None:
    """The means on the sphere, not yet rounded."""
    for cluster in claim(tasks):
        point, before, squares = update.means[cluster], update.before[cluster], fill(WIDTH, 0.0)
        for column in range(0, len(point) if totals.members[cluster] else 0, WIDTH):
            anchor = load(WIDTH, totals.anchors, cluster, column)
            offset = load(WIDTH, totals.offsets, cluster, column)
            center = mean(anchor, offset, totals.weights[cluster])
            store(center, point, column)
            squares += center * center
        length = math.sqrt(total(squares))
        for column in range(len(before)):
            point[column] = direction(where, point[column], length, before[column], epsilons)


@kernel
def _write_means(
    totals: Totals, update: _Update, is_single: bool, has_directions: bool, tasks: Tasks
) -> None:
    """Round the means, or the directions that are there already, and write their figures."""
    for cluster in claim(tasks):
        weight, is_filled = totals.weights[cluster], totals.members[cluster] > 0
        changes = squares = fill(WIDTH, 0.0)
        for column in range(0, update.means.shape[1], WIDTH):
            keep_rolled()
            anchor = load(WIDTH, totals.anchors, cluster, column)
            offset = load(WIDTH, totals.offsets, cluster, column)
            if has_directions:
                center = load(WIDTH, update.means, cluster, column)
            else:
                center = mean(anchor, offset, weight if is_filled else 1.0)
            center = to_float64(to_float32(center)) if is_single else center
            store(center, update.means, cluster, column)
            changes += scatter_change(center - anchor, offset, weight)
            squares += center * center
        scatter = totals.scatter[cluster]
        error = scatter + total(changes)
        flags = is_blurred(scatter, error, weight, total(squares)), not is_filled
        store(vector_of(error, scatter, flags[0], flags[1]), update.figures, cluster, 0)


@kernel
def _conclude(
    update: _Update,
    moves: Array,
    is_stale: Array,
    credits: Array,
    report: Array,
    log: Array,
    goes_on: Array,
    tasks: Tasks,
) -> None:
    """Report on an iteration. If nothing is to be decided, log it and hand the means on."""
    k, d = update.before.shape
    for _ in claim(tasks):
        figures, n_moved, needs_care = fill(4, 0.0), 0.0, log[_COUNT] >= log[_MOST]
        for cluster in range(k):
            figures += load(4, update.figures, cluster, 0)
            needs_care |= is_stale[cluster]
            keep_rolled()
        for count in moves:
            n_moved += count
            keep_rolled()
        for thread in range(len(credits)):
            needs_care |= credits[thread, 0] < 0
            keep_rolled()
        store(figures, report, 0)
        report[4], distortion = n_moved, lane(figures, 0)

        five = distortion, lane(figures, 1), lane(figures, 2), lane(figures, 3), n_moved
        if needs_care or not is_uneventful(log[_LAST], five, log[_TOL]):
            goes_on[0] = False
            continue
        log[_LAST] = log[_DISTORTIONS + np.intp(log[_COUNT])] = distortion
        log[_COUNT] += 1
        for cluster in range(k):
            for column in range(np.uint64(d)):
                update.before[cluster, column] = update.means[cluster, column]
                keep_rolled()
