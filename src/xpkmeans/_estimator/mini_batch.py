"""`MiniBatchKMeans`."""

import math
import numbers
from functools import partial
from typing import Any, Self

import numpy as np

from .._algorithm.seeding import SEEDINGS
from .._api import options
from .._api.mini_batch import fit_batches_on
from .._calls.mini_batch.outcome import Memory, Outcome
from .._calls.mini_batch.settings import Settings
from .._calls.mini_batch.stepping import first_step_on, next_step_on
from .._input import gpu
from .._input.arrays import check_shape, shaped
from .._input.placement import run_placed
from .._input.source import Source, pick_rows
from .._input.transfer import gpu_index
from .._input.warnings import warn
from .._ops.namespace import Array, to_host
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
    metric, device, engine, memory_limit : as for `kmeans`

    Attributes
    ----------
    cluster_centers_, labels_ : arrays of the type, and on the device, of the last X
    inertia_ : float
    n_iter_, n_steps_ : the passes' worth of rows that `fit` drew, and the batches so far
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X afresh, from batches that are drawn by weight. `y` is ignored."""
        with self._all_or_nothing():
            X = self._source(X, reset=True)
            n = X.shape[0]
            self._begin(fit_batches_on, X, sample_weight, _TYPICAL_PASSES)
            self.n_iter_ = -(-self.n_steps_ * min(int(self.batch_size), n) // n)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, then each row's nearest centre, whatever `compute_labels` says."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one step, with all of X as the batch. `y` is ignored."""
        with self._all_or_nothing():
            if hasattr(self, "_memory"):
                self._continue(self._source(X), sample_weight)
            else:
                self._begin(first_step_on, self._source(X, reset=True), sample_weight, 1)
        return self

    def _begin(self, job_on: Any, X: Source, sample_weight: Any, passes: int) -> None:
        n = X.shape[0]
        k = options.integer("n_clusters", self.n_clusters, n, "the number of rows in X")
        settings = self._settings(n, k, options.seed(self.random_state))
        if self.init_size is not None and self.init_size < k:
            warn(f"init_size={self.init_size} is below n_clusters={k}; using {settings.init_size}")
        weights, init = weights_for(X, sample_weight), self._starts(X, settings)
        job = partial(job_on, X=X, weights=weights, init=init, settings=settings)
        self._keep(run_placed(job, X, k, passes, self.device, self.engine))

    def _continue(self, X: Source, sample_weight: Any) -> None:
        memory, centers = Memory(**self._memory), to_host(self._centers_for(X))
        k = len(memory.masses)
        check_shape("cluster_centers_", centers, (k, X.shape[1]), "that of the earlier batches")
        if self.n_clusters != k:
            raise ValueError(
                f"n_clusters is {self.n_clusters}, but the earlier batches had {k}; "
                "call fit, or start a new model"
            )
        job = partial(
            next_step_on,
            X=X,
            weights=weights_for(X, sample_weight),
            centers=centers,
            memory=memory,
            settings=self._settings(X.shape[0], k, memory.seed),
        )
        self._keep(run_placed(job, X, k, 1, self._device_to_resume_on(), self.engine))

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
            is_spherical=options.is_cosine(self.metric),
            memory_limit=options.memory_limit(self.memory_limit),
            verbose=bool(self.verbose),
        )

    def _starts(self, X: Source, settings: Settings) -> str | Array:
        """The name of a seeding, or the given starts, one after another."""
        (n, d), k, init = X.shape, settings.k, self.init
        if isinstance(init, str) or init is None:
            return options.choice("init", init, SEEDINGS, f", or an array of shape {(k, d)}")
        starts = [init]
        if callable(init):
            state, rng = self._random_state_for_init(), settings.rng()
            samples = (
                pick_rows(X, np.sort(rng.choice(n, settings.init_size, replace=False)))
                for _ in range(settings.n_init)
            )
            starts = [init(sample, k, random_state=state) for sample in samples]
        meaning = "a row for each cluster, with the columns of X"
        return np.concatenate([to_host(shaped("init", start, (k, d), meaning)) for start in starts])

    def _keep(self, outcome: Outcome) -> None:
        # As a plain dict, since pickles may name no private class.
        self.cluster_centers_, self._memory = outcome.centers, outcome.memory._asdict()
        self.n_steps_ = outcome.memory.n_steps
        for name, value in (("labels_", outcome.labels), ("inertia_", outcome.inertia)):
            if value is not None:
                setattr(self, name, value)
            elif hasattr(self, name):  # from other centres
                delattr(self, name)
