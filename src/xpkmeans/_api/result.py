"""What `kmeans` and `kmeans_batched` return."""

import copy
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

from .._input.frames import check_names
from .._ops.namespace import Array, namespace, on_device_of, to_host
from .assign import assign
from .options import stored_format

_PICKLE_FORMAT = 2
# Centres of float32 that were scaled to unit length are this close to it.
_UNIT_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class _Result:
    centers: Array
    """(k, d), in the input's array type and on its device, like `labels` and `counts`."""
    labels: Array
    """(n,) int32: each row's nearest centre."""
    counts: Array
    """(k,): the rows in each cluster, whatever their weights."""
    inertia: Any
    distortion: Any
    _: KW_ONLY
    metric: str = "euclidean"
    columns: tuple[str, ...] | None = None
    """The names of the columns, if X was a data frame with names of text."""
    inertias: NDArray[np.float64] | None = None
    """(k,): each cluster's part of the inertia. None only in a result from an early pickle."""
    is_limited: bool = False
    """Whether size limits may have kept rows from their nearest centres."""

    def __iter__(self) -> Iterator[Array]:
        return iter((self.centers, self.labels, self.distortion))

    def predict(self, X: Any, **options: Any) -> Array:
        """The nearest centre to each row of X, under the fit's metric. `options` go to `assign`.

        After a fit on a data frame, another frame must have the same columns in the same order.
        """
        check_names(X, self.columns)
        return assign(X, self.centers, metric=self.metric, **options)[0]  # type: ignore[arg-type]

    def membership(self) -> Array:
        """The (k, n) matrix, in the centres' dtype, with a 1 at [label, row] for each row.

        A batch has one for each problem.
        """
        xp, labels, k = namespace(self.labels), self.labels, self.centers.shape[-2]
        with on_device_of(labels):
            clusters = xp.arange(k, dtype=labels.dtype, device=compat.device(labels))
            return xp.astype(clusters[:, None] == labels[..., None, :], self.centers.dtype)

    def to_numpy(self) -> Self:
        """The same result with NumPy arrays."""
        return replace(
            self,
            centers=to_host(self.centers),
            labels=to_host(self.labels),
            counts=to_host(self.counts),
        )

    # Copies would otherwise be made as pickles are, on the host.
    def __copy__(self) -> Self:
        return replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return replace(self, **copy.deepcopy(vars(self), memo))

    def __getstate__(self) -> dict[str, Any]:
        host = self.to_numpy()
        return {"format": _PICKLE_FORMAT} | {f.name: getattr(host, f.name) for f in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        stored_format("result", state["format"], _PICKLE_FORMAT)
        if state["format"] == 1:  # it kept no metric, but only cosine gives centres of unit length
            lengths = np.hypot.reduce(state["centers"].astype(float), axis=-1, initial=0)
            metric = "cosine" if (abs(lengths - 1) < _UNIT_ROUNDING).all() else "euclidean"
            state = state | {
                "metric": metric,
                "columns": None,
                "inertias": None,
                "is_limited": False,
            }
        self.__dict__.update({f.name: state[f.name] for f in fields(self)})


@dataclass(frozen=True, eq=False, repr=False)
class KMeansResult(_Result):
    """A clustering. It unpacks as `centers, labels, distortion`."""

    __module__ = "xpkmeans"  # pickles name the class by its public path, which never moves

    inertia: float
    """The weighted sum of squared distances from the rows to their centres."""
    distortion: NDArray[np.float64]
    """(n_iter,): each iteration's sum of squares about its updated centres."""
    n_iter: int
    converged: bool
    """Whether a stopping rule ended the fit, rather than `max_iter` or the callback."""
    n_relocated: int
    """How many times an empty cluster was repaired."""
    device: str
    """Where the fit ran: "cpu" or "cuda:N"."""
    engine: str
    """What ran it: "portable", "cpu" or "cuda"."""

    def __repr__(self) -> str:
        k, d = self.centers.shape
        return (
            f"KMeansResult(n={self.labels.shape[0]}, d={d}, k={k}, inertia={self.inertia:.6g}, "
            f"n_iter={self.n_iter}, converged={self.converged}, device={self.device!r})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class BatchedKMeansResult(_Result):
    """The fields of `KMeansResult`, with a leading axis for the b problems. It unpacks likewise."""

    __module__ = "xpkmeans"

    inertia: NDArray[np.float64]
    distortion: tuple[NDArray[np.float64], ...]
    """A history for each problem, as long as its `n_iter`."""
    n_iter: NDArray[np.int64]
    converged: NDArray[np.bool_]
    n_relocated: NDArray[np.int64]
    device: str
    engine: str

    def __repr__(self) -> str:
        b, k, d = self.centers.shape
        return (
            f"BatchedKMeansResult(b={b}, n={self.labels.shape[1]}, d={d}, k={k}, "
            f"converged={self.converged.sum()}/{b}, device={self.device!r})"
        )

    def problem(self, index: int) -> KMeansResult:
        """One problem's result. Its arrays may share memory with these."""
        return KMeansResult(
            distortion=self.distortion[index],
            centers=self.centers[index, ...],
            labels=self.labels[index, ...],
            counts=self.counts[index, ...],
            inertia=float(self.inertia[index]),
            n_iter=int(self.n_iter[index]),
            converged=bool(self.converged[index]),
            n_relocated=int(self.n_relocated[index]),
            device=self.device,
            engine=self.engine,
            metric=self.metric,
            inertias=None if self.inertias is None else self.inertias[index],
        )
