"""`KMeans`: `kmeans` behind scikit-learn's interface."""

from typing import Any, Self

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

from ._algorithm.monitor import Iteration
from ._api import DEFAULT_TOL, assign, kmeans
from ._boundary import options
from ._boundary.arrays import as_matrix, shaped
from ._distances import distances
from ._namespace import Array, to_host
from ._result import KMeansResult

_PICKLE_FORMAT = 1
_UNINFORMED_STARTS = 10  # scikit-learn's n_init="auto" for starts that ignore the data's shape


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means with the interface of `sklearn.cluster.KMeans`.

    `n_clusters` is the `k` of `kmeans`, and `init`, `n_init`, `max_iter`, `tol`, `random_state`,
    `refine`, `on_empty`, `device`, `engine` and `progress` are its options. `init` may also be a
    function of (X, n_clusters, random_state). `verbose` prints each iteration. `copy_x` and
    `algorithm` change nothing: X is never written to, and every algorithm gives these labels.

    Attributes
    ----------
    cluster_centers_, labels_ : arrays of the type, and on the device, of the fitted X
    inertia_ : float
    n_iter_ : int
    """

    __module__ = "xpkmeans"  # pickles name the class by its public path, which never moves

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = DEFAULT_TOL,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        refine: Any = "auto",
        on_empty: Any = "farthest",
        device: str = "auto",
        engine: Any = "auto",
        progress: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.refine = refine
        self.on_empty = on_empty
        self.device = device
        self.engine = engine
        self.progress = progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. `y` is ignored."""
        X = self._rows(X, reset=True)
        options.integer("n_clusters", self.n_clusters, X.shape[0], "the number of rows in X")
        options.choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        n_init = self._count_starts()
        if callable(self.init):
            rng = self._random_state_for_init()
            starts = (self.init(X, self.n_clusters, random_state=rng) for _ in range(n_init))
            fits = (self._fit_from(X, start, 1, sample_weight) for start in starts)
            result = min(fits, key=lambda fit: fit.inertia)
        else:
            result = self._fit_from(X, self.init, n_init, sample_weight)
        self.cluster_centers_, self.labels_ = result.centers, result.labels
        self.inertia_, self.n_iter_ = result.inertia, result.n_iter
        return self

    def predict(self, X: Any) -> Array:
        """The index of each row's nearest centre."""
        return self._assign(X)[0]

    def transform(self, X: Any) -> Array:
        """The (n, k) distances, not squared, from the rows to the centres."""
        return distances(self._rows(X), self.cluster_centers_, self._device_after_fit)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, then `transform`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative of the weighted sum of squared distances to the nearest centres."""
        costs = to_host(self._assign(X)[1]).astype(np.float64)
        if sample_weight is None:
            return -float(costs.sum())
        return -float(costs @ to_host(_check_weights(sample_weight, costs)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        on_host = {name: to_host(value) for name, value in state.items() if _is_foreign(value)}
        return {**state, **on_host, "format": _PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        options.stored_format("estimator", state.pop("format"), _PICKLE_FORMAT)
        super().__setstate__(state)

    @property
    def _n_features_out(self) -> int:
        return int(self.cluster_centers_.shape[0])

    @property
    def _device_after_fit(self) -> str:
        """A model fitted on a GPU must also serve where there is none."""
        return "auto" if str(self.device).startswith("cuda") else self.device

    def _rows(self, X: Any, reset: bool = False) -> Array:
        if not reset:
            check_is_fitted(self)
        if _is_foreign(X):  # scikit-learn would move it to the host
            return validate_data(self, as_matrix("X", X), reset=reset, skip_check_array=True)
        if np.ma.is_masked(X):  # scikit-learn would drop the mask
            as_matrix("X", X)
        return validate_data(self, X, reset=reset, ensure_all_finite=False)

    def _count_starts(self) -> int:
        if self.n_init != "auto":
            return options.integer("n_init", self.n_init)
        is_random = callable(self.init) or (isinstance(self.init, str) and self.init == "random")
        return _UNINFORMED_STARTS if is_random else 1

    def _random_state_for_init(self) -> Any:
        if self.random_state is None or isinstance(self.random_state, np.random.Generator):
            return np.random.RandomState(options.seed(self.random_state) % 2**32)
        return check_random_state(self.random_state)

    def _fit_from(self, X: Array, init: Any, n_init: int, sample_weight: Any) -> KMeansResult:
        return kmeans(
            X,
            self.n_clusters,
            init=init,
            n_init=n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            refine=self.refine,
            sample_weight=None if sample_weight is None else _check_weights(sample_weight, X),
            on_empty=self.on_empty,
            device=self.device,
            engine=self.engine,
            random_state=self.random_state,
            callback=_print_iteration if self.verbose else None,
            progress=self.progress,
        )

    def _assign(self, X: Any) -> tuple[Array, Array]:
        rows = self._rows(X)
        return assign(
            rows, self.cluster_centers_, device=self._device_after_fit, engine=self.engine
        )


def _is_foreign(value: Any) -> bool:
    """Whether `value` is an array of a library other than NumPy."""
    return bool(compat.is_array_api_obj(value)) and not isinstance(value, np.ndarray | np.generic)


def _check_weights(weights: Any, rows: Array) -> Array:
    """scikit-learn takes one number for all rows too."""
    n = rows.shape[0]
    weights = np.full(n, weights) if np.isscalar(weights) else weights
    return shaped("sample_weight", weights, (n,), "a weight for each row of X")


def _print_iteration(step: Iteration) -> None:
    print(f"Iteration {step.iteration}, inertia {step.distortion}.")
