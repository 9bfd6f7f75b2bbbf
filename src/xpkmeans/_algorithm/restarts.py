"""A whole fit: seed, iterate and refine each start, and keep the best."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._engines.base import Engine, Update
from .._ops.data import Data, PerRow
from .._ops.namespace import Array, share, to_host
from .._ops.pairwise import TIE
from .._ops.per_row import count_rows, totals_by_label
from .._ops.scatter import clusters_of
from .balancing import auto_tol, primed_balancer, settle_within
from .head_start import HeadStart, choose_head_start
from .limits import Limits
from .lloyd import Rules, Run, lloyd
from .metrics import fill_zero_rows
from .monitor import Monitor
from .refinement.breathing import mend
from .refinement.deep import search_deeply
from .refinement.line import solve_line
from .refinement.search import Search
from .seeding import RANDOM_SEEDINGS, SEEDINGS


class FitOptions(NamedTuple):
    k: int
    seeding: str | None
    """The name of one, or None if the starts are given."""
    n_init: int
    """How many starts there are."""
    seed: int
    """Stacked problem p has `seed + p`."""
    refine: Literal["auto"] | bool
    rules: Rules
    is_tol_auto: bool = False
    limits: Limits | None = None

    def head_start(
        self, n: int, d: int, n_stored: int | None, has_seeds: bool = False
    ) -> HeadStart | None:
        """Only the default start has one, and not for plain Lloyd."""
        is_default = self.seeding == "auto" and self.refine is not False
        return choose_head_start(n, d, n_stored, self.k, has_seeds) if is_default else None


class Fit(NamedTuple):
    """What a start has reached, in the engine's units."""

    centers: Array
    labels: PerRow
    counts: Array
    inertias: NDArray[np.float64]
    inertia: float
    distortion: list[float]
    converged: bool
    n_relocated: int
    n_empty: int
    is_limited: bool = False
    """Whether size limits have taken effect."""


class _Scored(Protocol):
    @property
    def inertia(self) -> float: ...


Scored = TypeVar("Scored", bound=_Scored)


def count_starts(seeding: str, n_init: int) -> int:
    """A seeding that draws no random numbers would give the same start again."""
    return n_init if seeding in RANDOM_SEEDINGS else 1


def fit(
    engine: Engine,
    starts: Array | None,
    options: FitOptions,
    monitors: Sequence[Monitor],
    engine_of: Callable[[int], Engine] | None = None,
) -> list[Fit]:
    """The best fit of each of the engine's problems, which have a monitor each.

    Without a seeding, `starts` holds the given starts one after another. With one, it holds any
    first seeds. Seeding, repairs and refinement differ too much between stacked problems to share
    passes, so they run on the engine that `engine_of` makes for one.
    """
    if options.limits is not None:
        (monitor,) = monitors
        return best_of(
            {0: _fit_within(engine, starts, options, options.limits, start, monitor)}
            for start in range(options.n_init)
            if not monitor.stopped
        )
    return best_of(
        _fit_start(engine, starts, options, start, monitors, engine_of or (lambda _: engine))
        for start in range(options.n_init)
        if not all(monitor.stopped for monitor in monitors)
    )


def best_of(starts: Iterable[dict[int, Scored]]) -> list[Scored]:
    """For each problem, the entry of the lowest inertia. The first start has them all."""
    winners: dict[int, Scored] = {}
    for start in starts:
        for problem, entry in start.items():
            # Starts often end in one partition, and rounding must not choose among its numberings.
            if problem not in winners or entry.inertia < (1 - TIE) * winners[problem].inertia:
                winners[problem] = entry
    return list(winners.values())


def _fit_start(
    engine: Engine,
    starts: Array | None,
    options: FitOptions,
    start: int,
    monitors: Sequence[Monitor],
    engine_of: Callable[[int], Engine],
) -> dict[int, Fit]:
    """One start of each problem that its callback has not ended."""
    b, live = len(monitors), {p: one for p, one in enumerate(monitors) if not one.stopped}
    is_random = options.seeding is not None or options.refine is True
    rngs = {p: np.random.default_rng((options.seed + p, start)) for p in live if is_random}
    (n, d), rules, first = engine.data.X.shape, options.rules, None
    head_start = (
        options.head_start(n, d, engine.data.n_stored, starts is not None) if b == 1 else None
    )
    least_gain: float | None = rules.tol
    given = None
    if options.seeding and starts is not None:
        given = engine.data.xp.astype(starts, engine.data.dtype)
    if head_start:
        if options.is_tol_auto and options.refine == "auto":
            rules = rules._replace(tol=head_start.tol, is_brief=True)
            least_gain = head_start.least_gain
        live[0].begin("seeding", start)
        with engine.favoured():
            first = head_start.start(engine, options.k, rules, live[0], rngs[0], given)
        centers = first.before
    elif options.seeding is None:
        centers = share(starts, start, options.n_init)
    else:
        seeds = {}
        for p, monitor in live.items():
            monitor.begin("seeding", start)
            seeds[p] = SEEDINGS[options.seeding](engine_of(p), options.k, rngs[p], given)
        any_seeds = next(iter(seeds.values()))  # a stack needs centres for those that have ended
        centers = engine.data.xp.concat([seeds.get(p, any_seeds) for p in range(b)])

    runs = {}
    for p, monitor in live.items():
        monitor.begin("lloyd", start)
        runs[p] = Run(monitor.report if monitor.is_needed else None, monitor.is_watched)
    if first is None:
        engine.reset()
    update = lloyd(engine, centers, runs, rules, first)
    anchors = update.stats.anchors
    fits = _split_stack(engine, update, runs) if b > 1 else {}
    for p, run in runs.items():
        if p in fits and not _is_refined(options, run):
            continue
        own = engine_of(p)
        if b > 1:
            run.is_labelled = False  # on its own engine
            own.reset(share(anchors, p, b))
            update = lloyd(own, run.centers, {0: run}, rules)
        search = Search(own, run, update, rules, live[p], least_gain or 0.0)
        if _is_refined(options, run) and least_gain is not None:
            live[p].begin("refine", start)
            _refine(search, rngs[p], is_deep=options.refine is True)
        own.reset()  # makes room for the labels
        fits[p] = _as_fit(search)
    return {p: fits[p] for p in live}


def _fit_within(
    engine: Engine,
    starts: Array | None,
    options: FitOptions,
    limits: Limits,
    start: int,
    monitor: Monitor,
) -> Fit:
    """One start under size limits: the free fit if that keeps to them."""
    monitor.begin("seeding", start)
    free = partial(_fit_start, engine, starts, options, start, engine_of=lambda _: engine)
    found, data = free(monitors=[monitor.for_samples()])[0], engine.data
    if not limits.misses(to_host(found.counts)).any():
        return free(monitors=[monitor])[0] if monitor.is_watched else found

    rules, run = options.rules, Run(monitor.report, True)
    centers = found.centers if options.seeding else share(starts, start, options.n_init)
    del found
    if options.seeding == "auto" and options.refine is not False:
        if options.is_tol_auto:
            rules = rules._replace(
                tol=auto_tol(data.X.shape[0], data.X.shape[1], options.k), is_brief=True
            )
        rng = np.random.default_rng((options.seed, start, 1))
        with engine.favoured():
            centers, balancer = settle_within(engine, centers, limits, rules, monitor, rng)
    else:
        balancer = primed_balancer(engine, centers, limits)
    monitor.begin("lloyd", start)
    engine.reset()
    rules = rules._replace(assignment=balancer)
    search = Search(engine, run, lloyd(engine, centers, {0: run}, rules), rules, monitor, 0.0)
    engine.reset()
    counts = count_rows(data, search.best.labels, options.k)
    return _as_fit(search)._replace(labels=search.best.labels, counts=counts, is_limited=True)


def _is_refined(options: FitOptions, run: Run) -> bool:
    # A run that `max_iter` cut short is in no local minimum yet.
    is_default = options.refine == "auto" and options.seeding == "auto"
    return options.refine is True or (is_default and run.converged)


def _refine(search: Search, rng: np.random.Generator, is_deep: bool) -> None:
    with search.engine.favoured():
        mend(search, rng)
    if is_deep and search.data.X.shape[1] == 1 and not search.rules.n_fixed:
        solve_line(search)
    elif is_deep:
        search_deeply(search, rng)


def _as_fit(search: Search) -> Fit:
    best = search.best
    labels, counts = _final_labels(search.data, best.labels, best.members)
    return Fit(
        best.centers, labels, counts, best.inertias, best.inertia,
        search.distortion, best.converged, search.n_relocated, best.n_empty,
    )  # fmt: skip


def _split_stack(engine: Engine, update: Update, runs: dict[int, Run]) -> dict[int, Fit]:
    """The fits of the runs that ended within the stack."""
    data, b, labels = engine.data, engine.data.n_problems, engine.labels
    engine.reset()
    costs, k = engine.costs(update.before, labels), update.before.shape[0]
    inertias = totals_by_label(data, clusters_of(data, labels, k), costs, k)
    inertias = to_host(inertias).astype(float).reshape(b, -1)
    labels, counts = _final_labels(data, labels, update.stats.members)
    return {
        p: Fit(
            run.centers, share(labels, p, b), share(counts, p, b), inertias[p],
            math.fsum(inertias[p]), run.distortion, run.converged, 0, 0,
        )
        for p, run in runs.items()
        if run.is_labelled
    }  # fmt: skip


def _final_labels(data: Data, labels: PerRow, members: Array) -> tuple[PerRow, Array]:
    """The labels as the caller gets them, and the rows in each cluster whatever their weights."""
    if data.weights is None and data.wide == data.xp.float64:  # float32 counts only to 2^24
        return labels, data.xp.astype(members, data.xp.int64)
    labels = fill_zero_rows(data, labels, 0)
    return labels, count_rows(data, labels, members.shape[0])
