"""`MiniBatchKMeans`."""

import contextlib
import math
import numbers
from functools import partial
from typing import Any, Self

import numpy as np

from .._api import options
from .._api.kmeans import check_init
from .._api.mini_batch import Fitted, Memory, Settings, first_step, fit_batches, next_step
from .._input import gpu
from .._input.arrays import check_shape
from .._input.placement import run_placed
from .._input.preprocessing import NoWeightError
from .._input.source import Source, pick_rows
from .._input.transfer import gpu_index
from .._ops.namespace import Array, to_host
from .._ops.warnings import warn
from .base import CenterModel, weights_for

_UNINFORMED_STARTS = 3
_INIT_BATCHES = 3
_TYPICAL_PASSES = 3


class MiniBatchKMeans(CenterModel):
    """Mini-batch k-means with the interface of `sklearn.cluster.MiniBatchKMeans`.

    Parameters
    ----------
    n_clusters : int
    init : as for `KMeans`
        Seedings and functions see a random sample of `init_size` rows.
    max_iter : int
        The most passes' worth of batches in `fit`.
    batch_size : int
    verbose : int
        Print each step of `fit`.
    compute_labels : bool
        Whether to end by labelling X. Without it, the `inertia_` of `fit` is an estimate.
    random_state : int, Generator, RandomState or None
    tol : float
        Stop once the squares of the centres' moves add up to at most this share of the columns'
        mean variance. 0 turns the rule off.
    max_no_improvement : int or None
        Stop after so many batches in a row without a new low of the smoothed inertia.
    init_size : int or None
        By default three batches, or three rows for each cluster if those are too few.
    n_init : "auto" or int
        The starts to compare on a sample. Only the best is run.
    reassignment_ratio : float
        A centre with less than this share of the heaviest one's weight is moved elsewhere.
    metric, device, engine, memory_limit, n_threads : as for `kmeans`

    Attributes
    ----------
    cluster_centers_, labels_ : arrays of the type, and on the device, of the last X
    inertia_ : float
    n_iter_, n_steps_ : the passes' worth of rows that `fit` drew, and the batches so far

    Examples
    --------
    >>> model = MiniBatchKMeans(2, random_state=0).partial_fit([[0], [2], [10], [12]])
    >>> model.cluster_centers_[model.predict([[9]])]
    array([[11.]])
    """

    __module__ = "xpkmeans"  # pickles name the class by its public path, which never moves

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: Any = "euclidean",
        device: str = "auto",
        engine: Any = "auto",
        memory_limit: int | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.device = device
        self.engine = engine
        self.memory_limit = memory_limit
        self.n_threads = n_threads

    @options.eager
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X afresh, from batches that are drawn by weight. `y` is ignored."""
        with self._all_or_nothing():
            X = self._source(X, reset=True)
            n = X.shape[0]
            self._begin(fit_batches, X, sample_weight, _TYPICAL_PASSES)
            self.n_iter_ = -(-self.n_steps_ * min(int(self.batch_size), n) // n)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, then each row's nearest centre, whatever `compute_labels` says."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    @options.eager
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one step, with all of X as the batch. `y` is ignored.

        The first call seeds from X, unless `cluster_centers_` has been set.
        """
        with self._all_or_nothing():
            if hasattr(self, "cluster_centers_"):
                X = self._source(X, reset=not hasattr(self, "n_features_in_"))
                self._continue(X, weights_for(X, sample_weight))
            else:
                self._begin(first_step, self._source(X, reset=True), sample_weight, 1)
        return self

    def _begin(self, function: Any, X: Source, sample_weight: Any, passes: int) -> None:
        n = X.shape[0]
        k = options.integer("n_clusters", self.n_clusters, n, "the number of rows in X")
        settings = self._settings(n, k, options.seed(self._random_state))
        if self.init_size is not None and self.init_size < k:
            warn(f"init_size={self.init_size} is below n_clusters={k}; using {settings.init_size}")
        job = partial(function, X, weights_for(X, sample_weight), self._init(X, settings), settings)
        self._keep(run_placed(job, X, k, passes, self._resources(self.device)))

    def _continue(self, X: Source, weights: Array | None) -> None:
        centers, k = to_host(self._centers_for(X)), options.integer("n_clusters", self.n_clusters)
        if hasattr(self, "_memory"):
            memory = Memory(**self._memory)
        else:  # the caller has set the centres, and no rows stand behind them yet
            memory = Memory(None, np.zeros(k), 0, 0, 0, options.seed(self._random_state))
        if len(memory.masses) != k:
            raise ValueError(
                f"n_clusters is {k}, but the earlier batches had {len(memory.masses)}; "
                "call fit, or start a new model"
            )
        check_shape("cluster_centers_", centers, (k, X.shape[1]), "a row for each of n_clusters")
        if not X.shape[0]:
            return
        settings = self._settings(X.shape[0], k, memory.seed)
        job = partial(next_step, X, weights, centers, memory, settings)
        with contextlib.suppress(NoWeightError):  # such a batch changes nothing
            self._keep(run_placed(job, X, k, 1, self._resources(self._device_to_resume_on())))

    def _device_to_resume_on(self) -> str:
        """A model begun on a GPU must also go on where there is none."""
        name = str(self.device)
        if name.startswith("cuda") and not isinstance(found := gpu.probe(gpu_index(name)), int):
            gpu.warn_once(f"not resuming on device={name!r}", found)
            return "auto"
        return self.device

    def _settings(self, n: int, k: int, seed: int) -> Settings:
        batch_size = min(options.integer("batch_size", self.batch_size), n)
        init_size = _INIT_BATCHES * batch_size
        if self.init_size is not None:
            init_size = options.integer("init_size", self.init_size)
        patience, ratio = self.max_no_improvement, self.reassignment_ratio
        if patience is not None and patience != 0:
            patience = options.integer("max_no_improvement", patience)
        if not (isinstance(ratio, numbers.Real) and 0 <= ratio < math.inf):
            raise ValueError(
                f"reassignment_ratio is {ratio!r}; it must be a finite number of at least 0"
            )
        return Settings(
            k=k,
            seed=seed,
            batch_size=batch_size,
            init_size=min(init_size if init_size >= k else _INIT_BATCHES * k, n),
            n_init=self._count_starts(_UNINFORMED_STARTS),
            max_iter=options.integer("max_iter", self.max_iter),
            tol=options.tolerance(self.tol),
            patience=math.inf if patience is None else patience,
            ratio=float(ratio),
            compute_labels=options.flag("compute_labels", self.compute_labels),
            metric=options.metric(self.metric),
            verbose=bool(self.verbose),
        )

    def _init(self, X: Source, settings: Settings) -> str | Array:
        """The name of a seeding, or the given starts, one after another."""
        (n, d), k = X.shape, settings.k
        if not callable(self.init):
            seeding, start = check_init(self.init, (k, d))
            return seeding or start
        rng = settings.rng()
        samples = (
            pick_rows(X, np.sort(rng.choice(n, settings.init_size, replace=False)))
            for _ in range(settings.n_init)
        )
        return self._starts_from_init(samples, k, d)

    def _keep(self, fitted: Fitted) -> None:
        # As a plain dict, since pickles may name no private class.
        self.cluster_centers_, self._memory = fitted.centers, fitted.memory._asdict()
        self.n_steps_ = fitted.memory.n_steps
        for name, value in (("labels_", fitted.labels), ("inertia_", fitted.inertia)):
            if value is not None:
                setattr(self, name, value)
            elif hasattr(self, name):  # from other centres
                delattr(self, name)
