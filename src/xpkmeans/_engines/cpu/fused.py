"""Fused iterations: the centre update and the stopping test as kernels, with no Python between."""

import math
from typing import NamedTuple

import numpy as np

from ..._ops.data import Data
from ..._ops.formulas import (
    direction,
    has_converged,
    is_imprecise,
    is_precise,
    is_uneventful,
    mean,
    scatter_change,
)
from ..._ops.namespace import Array
from ..._runtime.jit import callable_in_kernels, kernel
from ..._runtime.simd.arithmetic import fill, lane, to_float32, to_float64, total, vector_of, where
from ..._runtime.simd.memory import LANES, load, store
from ..._runtime.simd.primitive import keep_rolled
from ..._runtime.threads import WORK_PER_PAUSE, Job, Tasks, bind, claim, run
from ..base import Lookahead, Update, read_figures
from .accumulator import CpuAccumulator, PaddedStatistics
from .exact import ExactLabeller, ordered_total
from .labeller import FilteredLabeller
from .tuning import MAX_FUSED_ITERATIONS, cluster_job

callable_in_kernels(mean, direction, scatter_change, is_imprecise)
callable_in_kernels(is_uneventful, is_precise, has_converged)

# The layout of the log: iterations so far, their limit, the stopping rule's tolerance and last
# distortion, and then each iteration's distortion.
_COUNT, _MOST, _TOL, _LAST, _DISTORTIONS = range(5)


class _MeanBuffers(NamedTuple):
    before: Array
    """(k, d): the centres that gave the labels."""
    means: Array
    """Padded like the totals, and rounded to the dtype of centres."""
    figures: Array
    """(k, 4): each cluster's distortion, scatter, and flags for being inaccurate and empty."""


class FusedIterations:
    """Runs iterations until one needs Python. It lasts as long as its labeller and accumulator."""

    def __init__(
        self, data: Data, labeller: FilteredLabeller | ExactLabeller, accumulator: CpuAccumulator
    ) -> None:
        self._dtype, self._labeller, self._accumulator = data.dtype, labeller, accumulator
        totals, (k, d) = accumulator.totals, labeller.centers.shape
        self._update = _MeanBuffers(
            labeller.centers, np.zeros(totals.anchors.shape), np.empty((k, 4))
        )
        self._report, self._log = np.empty(5), np.empty(_DISTORTIONS + MAX_FUSED_ITERATIONS)
        self._most = min(WORK_PER_PAUSE // labeller.work, MAX_FUSED_ITERATIONS)
        kind = data.dtype == np.float32, data.metric.has_unit_length
        calls = [bind(_write_means, None, totals, self._update, *kind)]
        if data.metric.has_unit_length:
            calls.insert(0, bind(_write_directions, None, totals, self._update, data.epsilons))
        checks = accumulator.moves, labeller.budgets
        outputs = self._report, self._log, labeller.keep_going
        finishing = bind(_finish_iteration, None, self._update, *checks, *outputs)
        self._jobs = *(cluster_job(k, 2 * d, call) for call in calls), Job(1, 0, [finishing])

    def advance(self, centers: Array, ahead: Lookahead, is_summed: bool) -> Update:
        """As `Engine.iterate`. If `is_summed`, the first labelling and its sums are done."""
        labeller, stats, log = self._labeller, self._accumulator.stats, self._log
        log[:_DISTORTIONS] = 0, min(ahead.n_fused, self._most), ahead.tol, ahead.distortion
        labeller.centers[...] = centers
        while self._iterate(is_summed):
            is_summed = False
        (found,) = read_figures(self._report)
        stats.moved[()] = found.n_moved
        if fused := log[_DISTORTIONS : _DISTORTIONS + int(log[_COUNT])].tolist():
            centers = labeller.centers.astype(self._dtype)
        means = self._update.means[:, : centers.shape[1]].astype(self._dtype)
        return Update(centers, stats, means, self._update.figures[:, 0], [found], [fused])

    def _iterate(self, is_summed: bool) -> bool:
        """Run at least one iteration. True if the next may follow without the driver."""
        labeller, accumulator = self._labeller, self._accumulator
        labeller.keep_going[0] = True
        if labeller.is_steady and not is_summed:
            jobs = *labeller.jobs, *accumulator.jobs, *self._jobs
            n_done = run(*jobs, rounds=MAX_FUSED_ITERATIONS + 1, keep_going=labeller.keep_going)
            # A round ends early only if a centre has left the quantiser's range.
            if n_done % len(jobs) == 0:
                return False
        if not is_summed:
            labeller.label(labeller.centers)
            run(*accumulator.jobs)
        labeller.keep_going[0] = True
        run(*self._jobs)
        return bool(labeller.keep_going)


@kernel
def _write_directions(
    totals: PaddedStatistics, update: _MeanBuffers, epsilons: tuple[float, float], tasks: Tasks
) -> None:
    """Write the means scaled to unit length, not yet rounded."""
    d = update.before.shape[1]
    for cluster in claim(tasks):
        point, before = update.means[cluster], update.before[cluster]
        squares = last = fill(LANES, 0.0)
        for column in range(0, d if totals.members[cluster] else 0, LANES):
            anchor = load(LANES, totals.anchors, cluster, column)
            offset = load(LANES, totals.offsets, cluster, column)
            center = mean(anchor, offset, totals.weights[cluster])
            store(center, point, column)
            last = center * center
            squares = squares + last if column + LANES <= d else squares
        length = math.sqrt(ordered_total(squares, last, d))
        for column in range(d):
            point[column] = direction(where, point[column], length, before[column], epsilons)


@kernel
def _write_means(
    totals: PaddedStatistics,
    update: _MeanBuffers,
    is_single: bool,
    has_directions: bool,
    tasks: Tasks,
) -> None:
    """Write the rounded means, or round the directions that are there, and fill in `figures`."""
    d = update.before.shape[1]
    for cluster in claim(tasks):
        weight, is_filled = totals.weights[cluster], totals.members[cluster] > 0
        for column in range(0 if is_filled else d):
            keep_rolled()
            update.means[cluster, column] = update.before[cluster, column]
        changes = last = squares = fill(LANES, 0.0)
        for column in range(0, d, LANES):
            keep_rolled()
            anchor = load(LANES, totals.anchors, cluster, column)
            offset = load(LANES, totals.offsets, cluster, column)
            if has_directions or not is_filled:
                center = load(LANES, update.means, cluster, column)
            else:
                center = mean(anchor, offset, weight)
            center = to_float64(to_float32(center)) if is_single else center
            store(center, update.means, cluster, column)
            last = scatter_change(center - anchor, offset, weight)
            changes = changes + last if column + LANES <= d else changes
            squares += center * center
        scatter = totals.scatter[cluster]
        error = scatter + ordered_total(changes, last, d)
        flags = is_imprecise(scatter, error, weight, total(squares)), not is_filled
        store(vector_of(error, scatter, flags[0], flags[1]), update.figures, cluster, 0)


@kernel
def _finish_iteration(
    update: _MeanBuffers,
    moves: Array,
    budgets: Array,
    report: Array,
    log: Array,
    keep_going: Array,
    tasks: Tasks,
) -> None:
    """Total an iteration's statistics in `report`. Clear `keep_going[0]` if Python must see them.

    Otherwise log the distortion, and make the means the next centres.
    """
    k, d = update.before.shape
    for _ in claim(tasks):
        figures, n_moved, needs_python = fill(4, 0.0), 0.0, log[_COUNT] >= log[_MOST]
        for cluster in range(k):
            figures += load(4, update.figures, cluster, 0)
            keep_rolled()
        for count in moves:
            n_moved += count
            keep_rolled()
        for thread in range(len(budgets)):
            needs_python |= budgets[thread, 0] < 0
            keep_rolled()
        store(figures, report, 0)
        report[4], distortion = n_moved, lane(figures, 0)

        statistics = distortion, lane(figures, 1), lane(figures, 2), lane(figures, 3), n_moved
        if needs_python or not is_uneventful(log[_LAST], statistics, log[_TOL]):
            keep_going[0] = False
            continue
        log[_LAST] = log[_DISTORTIONS + np.intp(log[_COUNT])] = distortion
        log[_COUNT] += 1
        for cluster in range(k):
            for column in range(np.uint64(d)):
                update.before[cluster, column] = update.means[cluster, column]
                keep_rolled()
