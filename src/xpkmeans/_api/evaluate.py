"""`evaluate`."""

import numbers
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

from .._algorithm.footprint import evaluation_bytes
from .._algorithm.scores import (
    calinski_harabasz,
    davies_bouldin,
    measure_dispersion,
    nearest_members,
    set_weightless_apart,
)
from .._algorithm.silhouette import Partition, silhouettes
from .._input.arrays import check_shape
from .._input.dataset import Dataset, open_dataset
from .._input.frames import check_names
from .._input.placement import Placement, run_placed
from .._input.source import Source, as_source
from .._ops.data import Metric, PerRow
from .._ops.namespace import Array, to_host
from .._ops.per_row import scatter_rows, totals_by_label
from . import options
from .model import as_model
from .tables import format_table

_TYPICAL_ROWS = 5
_PASSES = 3


class ClusterReport(NamedTuple):
    """One cluster in a `Report`."""

    label: Any
    size: int
    inertia: float
    silhouette: float
    typical_rows: tuple[int, ...]
    """The indexes of the rows nearest to its centre, nearest first."""


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """How good a clustering is. It prints as a short table."""

    __module__ = "xpkmeans"  # pickles name the class by its public path, which never moves

    silhouette: float
    """From -1 to 1. Higher is better."""
    silhouette_error: float
    """Its standard error: 0 if it is exact."""
    calinski_harabasz: float
    """Higher is better."""
    davies_bouldin: float
    """Lower is better."""
    clusters: tuple[ClusterReport, ...]
    rows: NDArray[np.intp]
    """The rows whose silhouettes were measured: all, or a sample."""
    row_clusters: NDArray[np.int32]
    """Their places in `clusters`."""
    row_silhouettes: NDArray[np.float64]

    def __repr__(self) -> str:
        error = f" +- {self.silhouette_error:.3f}" if self.silhouette_error else ""
        lines = [(*one[:-1], ", ".join(map(str, one.typical_rows[:3]))) for one in self.clusters]
        return (
            f"silhouette {self.silhouette:.3f}{error}, "
            f"Calinski-Harabasz {self.calinski_harabasz:.4g}, "
            f"Davies-Bouldin {self.davies_bouldin:.3g}\n"
        ) + format_table(("cluster", "size", "inertia", "silhouette", "typical rows"), lines)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"clusters": tuple(map(tuple, self.clusters))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, clusters=tuple(map(ClusterReport._make, state["clusters"])))


class _Subject(NamedTuple):
    """What is judged: centres, labels from 0, or both."""

    centers: Array | None
    labels: NDArray[np.int32] | None
    names: list[Any]


@options.eager
def evaluate(
    X: Any,
    result: Any,
    *,
    metric: Literal["euclidean", "cosine"] | None = None,
    exact: bool = False,
    random_state: int | np.random.Generator | np.random.RandomState | None = 0,
    device: str = "auto",
    engine: Literal["auto", "portable"] = "auto",
    memory_limit: int | None = None,
    n_threads: int | None = None,
) -> Report:
    """Judge a clustering of `X`, as a whole and cluster by cluster.

    Parameters
    ----------
    X : whatever `kmeans` takes
    result : a `KMeansResult`, a fitted estimator, or n labels of any kind
        With centres, each row goes to the nearest, so X may hold new rows. After a fit with size
        limits, X must be the rows of that fit.
    metric : "euclidean", "cosine" or None
        By default that of the fit, and Euclidean for labels.
    exact : bool
        Measure every row's silhouette, also beyond 20,000 rows. That takes time in n squared.
    random_state : int, Generator, RandomState or None
        Draws the rows of an estimate.
    device, engine, memory_limit, n_threads : as for `kmeans`

    Returns
    -------
    Report

    Examples
    --------
    >>> evaluate([[0], [2], [10], [11], [12]], ["a", "a", "b", "b", "b"])
    silhouette 0.839, Calinski-Harabasz 90, Davies-Bouldin 0.167
    cluster  size  inertia  silhouette  typical rows
          a     2        2       0.798          0, 1
          b     3        2      0.8657       3, 2, 4
    """
    resources, model = options.resources(device, engine, memory_limit, n_threads), as_model(result)
    check_names(X, model and model.columns)
    X = as_source(X)
    if model is None:
        names, places = np.unique(_as_labels(result, X), return_inverse=True)
        subject = _Subject(None, places.astype(np.int32), names.tolist())
    else:
        k = model.centers.shape[0]
        check_shape("centers", model.centers, (k, X.shape[1]), "the columns of X")
        labels = _as_labels(model.labels, X) if model.is_limited else None
        subject = _Subject(model.centers, labels, list(range(k)))
    checked = options.metric(metric or (model.metric if model else "euclidean"))
    job = partial(
        _evaluate, X, subject, checked, options.flag("exact", exact), options.seed(random_state)
    )
    return run_placed(job, X, len(subject.names), _PASSES, resources)


def _as_labels(labels: Any, X: Source) -> Array:
    labels = to_host(labels) if compat.is_array_api_obj(labels) else np.asarray(labels)
    check_shape("labels", labels, X.shape[:1], "a label for each row of X")
    if labels.dtype.kind in "Of":
        for row, label in enumerate(labels.tolist()):
            if not isinstance(label, str | numbers.Real) or label != label:
                raise ValueError(f"labels holds {label!r} in row {row}; drop or label that row")
    return labels


def _evaluate(
    X: Source, subject: _Subject, metric: Metric, is_exact: bool, seed: int, placement: Placement
) -> Report:
    k = len(subject.names)
    own_bytes = evaluation_bytes(*X.shape, k)
    dataset = open_dataset(X, placement, metric, k, own_bytes, centers=subject.centers)
    engine, data = dataset.engine, dataset.data
    if subject.labels is None:
        labels, anchors = engine.nearest(dataset.centers), dataset.centers
    else:
        labels = scatter_rows(data, subject.labels)
        members = np.zeros(k, np.intp)
        members[subject.labels] = np.arange(len(subject.labels))
        anchors = data.rows(data.put(members))
    dispersion = measure_dispersion(engine, labels, anchors)
    if not 1 < (count := np.count_nonzero(dispersion.sizes)) < dispersion.sizes.sum():
        raise ValueError(
            f"X has {dispersion.sizes.sum():.0f} rows in {count} clusters, but the scores need at "
            "least two clusters, and more rows than clusters"
        )

    centers = dataset.centers
    if centers is None:
        centers = metric.project(data, dispersion.means, anchors)
    inertias, typical_rows = _about_centers(dataset, labels, centers)
    labels = data.map(set_weightless_apart, labels, k)
    partition = Partition(labels, to_host(data.join(labels)), dispersion)
    found = silhouettes(engine, partition, is_exact, np.random.default_rng(seed))
    columns = (
        dispersion.sizes.astype(int).tolist(),
        inertias,
        found.by_cluster.tolist(),
        typical_rows,
    )
    return Report(
        found.mean, found.error, calinski_harabasz(dispersion), davies_bouldin(data, dispersion),
        tuple(map(ClusterReport, subject.names, *columns)),
        found.rows, partition.on_host[found.rows], found.values,
    )  # fmt: skip


def _about_centers(
    dataset: Dataset, labels: PerRow, centers: Array
) -> tuple[list[float], list[tuple[int, ...]]]:
    data, k, costs = dataset.data, centers.shape[0], dataset.engine.costs(centers, labels)
    inertias = map(dataset.restore_total, to_host(totals_by_label(data, labels, costs, k)).tolist())
    return list(inertias), nearest_members(data, labels, costs, k, _TYPICAL_ROWS)
