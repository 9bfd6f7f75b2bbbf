"""The means and their review, compiled, so that one iteration can follow another without Python."""

import math
from typing import NamedTuple

import numpy as np

from ... import _formulas
from ..._data import Data
from ..._namespace import Array
from ..protocol import Stride
from .jit import inline, kernel
from .labeller import Labeller
from .moments import Moments
from .plan import cluster_tasks
from .pool import Job, bind, run
from .simd.arithmetic import fill, to_float32, to_float64, total, where
from .simd.memory import load, store
from .simd.primitive import keep_rolled
from .sums import WIDTH, Totals
from .tasks import Tasks, claim
from .tuning import MOST_STRIDE, TASK_CLUSTERS, WORK_PER_PAUSE
from .unfiltered import Unfiltered

mean = inline(_formulas.mean)
direction = inline(_formulas.direction)
scatter_change = inline(_formulas.scatter_change)
is_blurred = inline(_formulas.is_blurred)
is_sharp = inline(_formulas.is_sharp)
has_converged = inline(_formulas.has_converged)

_COUNT, _MOST, _TOL, _LAST, _DISTORTIONS = range(5)


class _Update(NamedTuple):
    before: Array
    """(k, d): the centres that gave the labels."""
    means: Array
    """Padded like the totals, and rounded to the dtype of centres."""
    errors: Array
    squares: Array
    """(k,): the means' squared lengths."""


class Strider:
    """For one run, or several that keep its bounds."""

    def __init__(self, data: Data, labeller: Labeller | Unfiltered, moments: Moments) -> None:
        self._dtype, self._labeller, self._moments = data.dtype, labeller, moments
        totals, (k, d) = moments.totals, labeller.centers.shape
        self._update = _Update(labeller.centers, np.empty_like(totals.anchors), *np.empty((2, k)))
        self._report, self._log = np.empty(5), np.empty(_DISTORTIONS + MOST_STRIDE)
        self._most = min(WORK_PER_PAUSE // labeller.work, MOST_STRIDE)
        kind = data.dtype == np.float32, data.is_spherical, data.epsilons
        updating = bind(_write_means, None, totals, self._update, *kind)
        checks = moments.moves, moments.is_stale, labeller.credits
        outputs = self._report, self._log, labeller.goes_on
        concluding = bind(_conclude, None, totals, self._update, *checks, *outputs)
        self._jobs = Job(*cluster_tasks(k, 2 * d, updating)), Job(1, 0, [concluding])

    def stride(
        self, centers: Array, history: list[float], most: int, tol: float, is_tallied: bool
    ) -> Stride:
        """As `Engine.stride`. If `is_tallied`, the first pass has been made."""
        labeller, moments, log = self._labeller, self._moments, self._log
        log[:_DISTORTIONS] = 0, min(most, self._most), tol, history[-1] if history else math.inf
        labeller.centers[...] = centers
        while self._iterate(is_tallied):
            is_tallied = False
        if count := int(log[_COUNT]):
            history += log[_DISTORTIONS : _DISTORTIONS + count].tolist()
            centers = labeller.centers.astype(self._dtype)
        means = self._update.means[:, : centers.shape[1]].astype(self._dtype)
        return Stride(centers, moments.tally, means, (self._update.errors, self._report))

    def _iterate(self, is_tallied: bool) -> bool:
        """At least one iteration. True if the last has left nothing to decide."""
        labeller, moments = self._labeller, self._moments
        labeller.goes_on[0] = True
        if labeller.is_steady and not is_tallied:
            jobs = *labeller.jobs, *moments.jobs, *self._jobs
            # A round is cut short only by centres that the labeller must first prepare for.
            is_tallied = not run(*jobs, rounds=MOST_STRIDE + 1, goes_on=labeller.goes_on) % len(
                jobs
            )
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
def _write_means(
    totals: Totals,
    update: _Update,
    is_single: bool,
    is_spherical: bool,
    epsilons: tuple[float, float],
    tasks: Tasks,
) -> None:
    (k, d), means, anchors = update.before.shape, update.means, totals.anchors
    for task in claim(tasks):
        for cluster in range(task * TASK_CLUSTERS, min((task + 1) * TASK_CLUSTERS, k)):
            weight, is_filled = totals.weights[cluster], totals.members[cluster] > 0
            squares = fill(WIDTH, 0.0)
            for column in range(0, d, WIDTH):
                anchor = load(WIDTH, anchors, cluster, column)
                offset = load(WIDTH, totals.offsets, cluster, column)
                center = mean(anchor, offset, weight if is_filled else 1.0)
                store(center, means, cluster, column)
                squares += center * center
                keep_rolled()
            length = math.sqrt(total(squares)) if is_filled else 0.0
            for column in range(d if is_spherical else 0):
                point, before = means[cluster, column], update.before[cluster, column]
                means[cluster, column] = direction(where, point, length, before, epsilons)
                keep_rolled()

            changes = squares = fill(WIDTH, 0.0)
            for column in range(0, d, WIDTH):
                center = load(WIDTH, means, cluster, column)
                center = to_float64(to_float32(center)) if is_single else center
                store(center, means, cluster, column)
                shift = center - load(WIDTH, anchors, cluster, column)
                offset = load(WIDTH, totals.offsets, cluster, column)
                changes += scatter_change(shift, offset, weight)
                squares += center * center
                keep_rolled()
            update.errors[cluster] = totals.scatter[cluster] + total(changes)
            update.squares[cluster] = total(squares)


@kernel
def _conclude(
    totals: Totals,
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
        distortion = scatter = n_blurred = n_empty = n_moved = 0.0
        needs_care = log[_COUNT] >= log[_MOST]
        for cluster in range(k):
            own, error = totals.scatter[cluster], update.errors[cluster]
            distortion, scatter = distortion + error, scatter + own
            n_blurred += is_blurred(own, error, totals.weights[cluster], update.squares[cluster])
            n_empty += totals.members[cluster] == 0
            needs_care |= is_stale[cluster]
            keep_rolled()
        for count in moves:
            n_moved += count
            keep_rolled()
        for thread in range(len(credits)):
            needs_care |= credits[thread, 0] < 0
            keep_rolled()
        report[0], report[1], report[2] = distortion, scatter, n_blurred
        report[3], report[4], totals.moved[()] = n_empty, n_moved, n_moved

        is_over = has_converged(log[_LAST], distortion, n_moved, log[_TOL])
        if needs_care or is_over or not is_sharp(distortion, scatter, n_blurred):
            goes_on[0] = False
            continue
        log[_LAST] = log[_DISTORTIONS + int(log[_COUNT])] = distortion
        log[_COUNT] += 1
        for cluster in range(k):
            for column in range(np.uint64(d)):
                update.before[cluster, column] = update.means[cluster, column]
                keep_rolled()
