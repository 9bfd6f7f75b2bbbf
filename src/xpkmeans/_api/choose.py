"""`choose_k`."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._algorithm.choosing import Jury, Scores, standing_out
from .._algorithm.footprint import evaluation_bytes
from .._algorithm.silhouette import EXACT_ROWS
from .._input.placement import Placement, run_placed
from .._input.source import Source, as_source, as_weights
from .._ops.namespace import Array
from . import options as checks
from .kmeans import (
    Request,
    as_result,
    check_request,
    fit_dataset,
    kmeans,
    open_for_fit,
    warn_of_zero_rows,
)
from .result import KMeansResult
from .tables import format_table

_RESOURCES = "device", "engine", "memory_limit", "n_threads"


@dataclass(frozen=True, eq=False, repr=False)
class Choice:
    """The fits for several k, and which stands out. It prints as a short table."""

    __module__ = "xpkmeans"  # pickles name the class by its public path, which never moves

    k: int | None
    """None if no k stands out."""
    results: dict[int, KMeansResult]
    scores: dict[int, Scores]

    @property
    def best(self) -> KMeansResult | None:
        """The fit for `k`."""
        return None if self.k is None else self.results[self.k]

    @property
    def verdict(self) -> str:
        return "no k stands out" if self.k is None else f"k={self.k} stands out"

    def __repr__(self) -> str:
        header = "k", "inertia", "silhouette", "Calinski-Harabasz", "Davies-Bouldin", "borders"
        lines = [(k, *one[:5]) for k, one in self.scores.items()]
        chosen = list(self.scores).index(self.k) if self.k else 0
        return f"{self.verdict}\n{format_table(header, lines, chosen)}"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"scores": {k: tuple(one) for k, one in self.scores.items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, scores={k: Scores(*one) for k, one in state["scores"].items()})


@checks.eager
def choose_k(X: Any, ks: Iterable[int], **options: Any) -> Choice:
    """Cluster `X` for each of `ks`, and say which number of clusters stands out, if any.

    Parameters
    ----------
    X : whatever `kmeans` takes
    ks : ints, such as `range(2, 21)`
        Let them reach beyond the k that you expect.
    **options : those of `kmeans`, but for given centres
        By default each k starts from the centres of the one before. `progress=True` shows a bar of
        the fits.

    Returns
    -------
    Choice
        `k` and `best` are None if no k stands out. `results` and `scores` have an entry for each k.

    Examples
    --------
    >>> X = [[first + step] for first in (0, 200, 500) for step in range(20)]
    >>> choice = choose_k(X, range(2, 8))
    >>> choice.k, choice.best.counts
    (3, array([20, 20, 20]))
    """
    X = as_source(X)
    if not isinstance(ks, Iterable):
        raise TypeError(f"ks must list the numbers of clusters, such as range(2, 21), not {ks!r}")
    ks = sorted({checks.integer("k", k, X.shape[0], "the number of rows in X") for k in ks})
    if not ks:
        raise ValueError("ks is empty; pass some numbers of clusters, such as range(2, 21)")
    call = inspect.signature(kmeans).bind(X, 1, **options)
    call.apply_defaults()
    given = call.kwargs
    if not isinstance(given["init"], str):
        raise TypeError("init must be a name, since centres fit only one k")
    resources = checks.resources(*map(given.pop, _RESOURCES))
    weights = given.pop("sample_weight")
    weights = None if weights is None else as_weights(weights, X)
    given["random_state"] = checks.seed(given["random_state"])
    requests = [check_request(X.shape, k, **given) for k in ks]
    job = partial(_choose, X, weights, requests)
    return run_placed(job, X, ks[-1], sum(each.passes for each in requests) // 2, resources)


def _choose(
    X: Source, weights: Array | None, requests: list[Request], placement: Placement
) -> Choice:
    (n, d), last = X.shape, requests[-1]
    jury_bytes = (
        evaluation_bytes(min(n, EXACT_ROWS), d, last.options.k) + 16 * min(n, EXACT_ROWS) * d
    )
    dataset = open_for_fit(X, weights, last, placement, jury_bytes)
    jury = Jury(dataset.engine, np.random.default_rng(last.options.seed))
    results, scores, centers = {}, {}, None
    for request in _with_bar(requests) if last.progress else requests:
        best = fit_dataset(dataset, request._replace(progress=False), centers)
        k, centers = request.options.k, best.centers if request.options.seeding == "auto" else None
        results[k] = as_result(best, dataset)
        scores[k] = jury.score(best.centers, best.inertia)
    warn_of_zero_rows(dataset.n_zero_rows)
    chosen = standing_out(scores)  # in the engine's units, where no inertia overflows
    scores = {k: one._replace(inertia=results[k].inertia) for k, one in scores.items()}
    return Choice(chosen, results, scores)


def _with_bar(requests: list[Request]) -> Iterable[Request]:
    from tqdm.auto import tqdm

    return tqdm(requests, desc="choosing k", unit="fit")
