"""What the estimators share: checking X, serving a fitted model, and pickling."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import array_api_compat as compat
import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from .._api import options
from .._api.assign import inertia, predict, transform
from .._api.kmeans import check_starts
from .._input.arrays import as_matrix, check_shape
from .._input.placement import Resources, run_placed
from .._input.source import Source, as_source, as_weights
from .._ops.namespace import Array, dtype_name, to_host

_PICKLE_FORMAT = 4
# The parameters that each format has added, with the values that earlier models behaved by.
_ADDED_IN_FORMAT: dict[int, dict[str, Any]] = {
    2: {"metric": "euclidean", "memory_limit": None},
    3: {"n_threads": None},
    4: {"min_size": None, "max_size": None, "fixed": None},
}


class CenterModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """An estimator whose fit yields `cluster_centers_`."""

    cluster_centers_: Array

    @options.eager
    def predict(self, X: Any) -> Array:
        """The index of each row's nearest centre."""
        return self._serve(predict, self._source(X), 1)

    @options.eager
    def transform(self, X: Any) -> Array:
        """The (n, k) distances from the rows to the centres: not squared, or 1 - cosine."""
        # Moving host rows to a GPU and a table back never saves time, so this counts as no passes.
        return self._serve(transform, self._source(X), 0)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, then `transform`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @options.eager
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative of the inertia of X about the centres."""
        X = self._source(X)
        return -float(self._serve(partial(inertia, weights=weights_for(X, sample_weight)), X, 1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        on_host = {name: to_host(value) for name, value in state.items() if _is_foreign(value)}
        return {**state, **on_host, "format": _PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        stored = state.pop("format")
        options.stored_format("estimator", stored, _PICKLE_FORMAT)
        for later in range(stored + 1, _PICKLE_FORMAT + 1):
            added = _ADDED_IN_FORMAT[later].items()
            state |= {name: value for name, value in added if name in self._get_param_names()}
        super().__setstate__(state)

    @property
    def _n_features_out(self) -> int:
        return int(self.cluster_centers_.shape[0])

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A fit that fails leaves the model as it was."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _source(self, X: Any, reset: bool = False) -> Source:
        """X, checked against the fitted model; or with `reset`, as the rows of a new fit.

        scikit-learn's checks take longer than a few rows do, so a plain matrix is spared them.
        """
        is_plain = type(X) is np.ndarray and X.dtype.kind in "fiub" and X.ndim == 2 and X.size > 0
        if not reset:
            fitted = vars(self)
            is_nameless = "feature_names_in_" not in fitted
            if is_plain and is_nameless and X.shape[1] == fitted.get("n_features_in_"):
                return as_source(X)
            check_is_fitted(self)
        is_frame = hasattr(type(X), "columns") or hasattr(type(X), "to_frame")
        if is_plain or is_frame or _is_beyond_scikit_learn(X):
            source = as_source(X, may_be_empty=not reset)
            # An empty pandas frame has the names of a Dask frame's columns.
            named = X._meta if hasattr(type(X), "to_dask_array") else X
            has_names = is_frame and named.shape[1:] == source.shape[1:]  # vectors have none
            validate_data(
                self, named if has_names else source.rows, reset=reset, skip_check_array=True
            )
            return source
        checks = {"ensure_all_finite": False, "ensure_min_samples": int(reset)}
        X = validate_data(self, X, reset=reset, accept_sparse=True, **checks)
        return as_source(X, may_be_empty=not reset)

    def _centers_for(self, X: Source) -> Array:
        """The fitted centres, checked, since users may have set them."""
        centers = as_matrix("cluster_centers_", self.cluster_centers_)
        check_shape("cluster_centers_", centers, (centers.shape[0], X.shape[1]), "the columns of X")
        return centers

    def _serve(self, function: Any, X: Source, passes: int) -> Any:
        centers = self._centers_for(X)
        job = partial(function, X, centers, options.metric(self.metric))
        # A model fitted on a GPU must also serve where there is none.
        device = "auto" if str(self.device).startswith("cuda") else self.device
        return run_placed(job, X, centers.shape[0], passes, self._resources(device))

    def _resources(self, device: object) -> Resources:
        return options.resources(device, self.engine, self.memory_limit, self.n_threads)

    @property
    def _random_state(self) -> Any:
        return follow_numpy(self.random_state)

    def _count_starts(self, uninformed: int) -> int:
        """`n_init="auto"` tries several starts only where they ignore the data's shape."""
        if self.n_init != "auto":
            return options.integer("n_init", self.n_init)
        is_random = callable(self.init) or (isinstance(self.init, str) and self.init == "random")
        return uninformed if is_random else 1

    def _starts_from_init(self, samples: Iterable[Any], k: int, d: int) -> Array:
        """What the function `init` returns for each sample of rows, one start after another."""
        state = self.random_state
        if isinstance(state, np.random.Generator):
            state = options.seed(state) % 2**32
        state = check_random_state(state)
        starts = (self.init(sample, k, random_state=state) for sample in samples)
        return np.concatenate([to_host(check_starts(start, (k, d))) for start in starts])


def follow_numpy(random_state: Any) -> Any:
    """As in scikit-learn, None stands for NumPy's global state."""
    return check_random_state(None) if random_state is None else random_state


def weights_for(X: Source, weights: Any) -> Array | None:
    """scikit-learn takes one number for all rows too."""
    if weights is None:
        return None
    return as_weights(np.full(X.shape[0], weights) if np.isscalar(weights) else weights, X)


def _is_beyond_scikit_learn(X: Any) -> bool:
    """Whether its checks would load X, move it to the host, drop its mask or refuse its dtype."""
    if type(X) is np.ndarray:
        return dtype_name(X.dtype) == "bfloat16"
    return (
        hasattr(X, "dtype")
        or hasattr(X, "to_pylist")
        or isinstance(X, str | os.PathLike | Iterator)
    )


def _is_foreign(value: Any) -> bool:
    """Whether `value` is an array of a library other than NumPy."""
    return bool(compat.is_array_api_obj(value)) and not isinstance(value, np.ndarray | np.generic)
