"""`KMeans`."""

from typing import Any, Self

from .._algorithm.monitor import Iteration
from .._api import options
from .._api.kmeans import check_request, run_fit, with_fixed
from .._ops.namespace import to_host
from .base import CenterModel, weights_for

_UNINFORMED_STARTS = 10


class KMeans(CenterModel):
    """k-means with the interface of `sklearn.cluster.KMeans`.

    `n_clusters` is the `k` of `kmeans`, and `init`, `n_init`, `max_iter`, `tol`, `random_state`,
    `refine`, `metric`, `min_size`, `max_size`, `fixed`, `on_empty`, `device`, `engine`,
    `memory_limit`, `n_threads` and `progress` are its options. `init` may also be a function of
    (X, n_clusters, random_state). `verbose` prints each iteration. `copy_x` and `algorithm` change
    nothing: X is never written to, and every algorithm gives these labels.

    Attributes
    ----------
    cluster_centers_, labels_ : arrays of the type, and on the device, of the fitted X
    inertia_ : float
    n_iter_ : int
    distortion_ : (n_iter_,) as in the result of `kmeans`

    Examples
    --------
    >>> model = KMeans(2, random_state=0).fit([[0], [2], [10], [12]])
    >>> model.cluster_centers_[model.predict([[9]])]
    array([[11.]])
    """

    __module__ = "xpkmeans"  # pickles name the class by its public path, which never moves

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        refine: Any = "auto",
        metric: Any = "euclidean",
        min_size: Any = None,
        max_size: Any = None,
        fixed: Any = None,
        on_empty: Any = "farthest",
        device: str = "auto",
        engine: Any = "auto",
        memory_limit: int | None = None,
        n_threads: int | None = None,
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
        self.metric = metric
        self.min_size = min_size
        self.max_size = max_size
        self.fixed = fixed
        self.on_empty = on_empty
        self.device = device
        self.engine = engine
        self.memory_limit = memory_limit
        self.n_threads = n_threads
        self.progress = progress

    @options.eager
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. `y` is ignored."""
        with self._all_or_nothing():
            X = self._source(X, reset=True)
            n, d = X.shape
            k = options.integer("n_clusters", self.n_clusters, n, "the number of rows in X")
            options.choice("algorithm", self.algorithm, ("lloyd", "elkan"))
            n_init, weights = self._count_starts(_UNINFORMED_STARTS), weights_for(X, sample_weight)
            starts = (
                self._starts_from_init([X.rows] * n_init, k, d) if callable(self.init) else None
            )
            request = check_request(
                X.shape, k, self.init if starts is None else starts[:k], n_init, self.max_iter,
                self.tol, self.refine, self.metric, self.on_empty, self._random_state,
                _print_iteration if self.verbose else None, self.progress,
                self.min_size, self.max_size, self.fixed,
            )  # fmt: skip
            if starts is not None:
                if n_fixed := request.options.rules.n_fixed:
                    starts = with_fixed(to_host(request.starts)[:n_fixed], starts, k)
                request = request._replace(
                    options=request.options._replace(n_init=n_init), starts=starts
                )
            result = run_fit(X, weights, request, self._resources(self.device))
            self.cluster_centers_, self.labels_ = result.centers, result.labels
            self.inertia_, self.n_iter_ = result.inertia, result.n_iter
            self.distortion_ = result.distortion
        return self


def _print_iteration(step: Iteration) -> None:
    print(f"Iteration {step.iteration}, inertia {step.distortion}.")
