"""A result or a fitted estimator, in one form."""

from typing import Any, NamedTuple

from .._input.arrays import as_matrix
from .._ops.namespace import Array
from .result import BatchedKMeansResult, KMeansResult


class Model(NamedTuple):
    centers: Array
    labels: Array | None
    """None if it has kept none for all its rows."""
    metric: str
    columns: tuple[str, ...] | None
    is_limited: bool


def as_model(fitted: Any) -> Model | None:
    """None if it is neither. The estimator may be scikit-learn's."""
    if isinstance(fitted, KMeansResult):
        return Model(
            fitted.centers, fitted.labels, fitted.metric, fitted.columns, fitted.is_limited
        )
    if isinstance(fitted, BatchedKMeansResult):
        raise TypeError("this is the result of a batch; pass result.problem(p) and its rows X[p]")
    if not hasattr(type(fitted), "fit"):
        return None
    if not hasattr(fitted, "cluster_centers_"):
        raise ValueError(
            f"this {type(fitted).__name__} has no cluster_centers_; fit it first, or pass labels"
        )
    names = getattr(fitted, "feature_names_in_", None)
    return Model(
        as_matrix("cluster_centers_", fitted.cluster_centers_),
        None if hasattr(fitted, "partial_fit") else getattr(fitted, "labels_", None),
        getattr(fitted, "metric", "euclidean"),
        None if names is None else tuple(names),
        any(getattr(fitted, name, None) is not None for name in ("min_size", "max_size")),
    )
