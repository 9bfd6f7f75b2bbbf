"""`assign`, and what else a fitted model gives for new rows: labels, distances and inertia."""

import contextlib
import math
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import numpy as np

from .._algorithm import assignment
from .._algorithm.footprint import assign_bytes
from .._input.arrays import as_matrix, as_real_array, check_shape, not_finite
from .._input.dataset import Dataset, open_dataset
from .._input.placement import Placement, Resources, run_placed
from .._input.preprocessing import NoWeightError, Preprocessing
from .._input.source import Source, as_source
from .._input.stacks import Batch, as_batch, naming, open_stack
from .._input.transfer import like
from .._ops.data import EUCLIDEAN, Metric
from .._ops.namespace import Array, ordered_sum, to_host
from .._ops.per_row import total
from .._ops.scaling import is_safe_dtype, safe_range_for
from . import options
from .scheduling import Part, Work, run_batch

# So few rows are compared with every centre sooner than a filter is set up.
_FEW_ROWS = 8
# Up to this many differences take NumPy less time than starting an engine.
_FEW_DIFFERENCES = 1 << 16
# Rows up to this length are checked sooner by a pass of their own than by their costs.
_SHORT_ROW = 32


@options.eager
def assign(
    X: Any,
    centers: Any,
    *,
    metric: Literal["euclidean", "cosine"] = "euclidean",
    device: str = "auto",
    engine: Literal["auto", "portable"] = "auto",
    memory_limit: int | None = None,
    n_threads: int | None = None,
    check_finite: bool = True,
) -> tuple[Array, Array]:
    """Find the nearest of `centers` for each row of `X`.

    Parameters
    ----------
    X : (n, d) array of any library, data frame or nested list
    centers : (k, d) array, on any device
        With (b, k, d) centres, X is a batch of shape (b, n, d), and the results are (b, n).
    metric, device, engine, memory_limit, n_threads : as for `kmeans`
    check_finite : bool
        With False, NaN and infinity are not looked for, and the CUDA engine queues its work
        without waiting for the GPU. A row that is not finite then gets an arbitrary label, and
        on that engine so does one whose squared distances overflow.

    Returns
    -------
    labels : (n,) int32, the lowest index on a tie
    costs : (n,) squared distances to those centres, or 1 - cosine

    Examples
    --------
    >>> assign([[0], [9]], [[1], [11]])
    (array([0, 1], dtype=int32), array([1., 4.]))
    """
    checked = options.metric(metric), options.flag("check_finite", check_finite)
    resources = options.resources(device, engine, memory_limit, n_threads)
    centers = as_real_array("centers", centers)
    if centers.ndim == 3:
        return _assign_batch(X, centers, *checked, resources)
    X, centers = as_source(X, may_be_empty=True), as_matrix("centers", centers)
    k = centers.shape[0]
    check_shape("centers", centers, (k, X.shape[1]), "the columns of X")
    return run_placed(partial(_assign, X, centers, *checked), X, k, 1, resources)


def predict(X: Source, centers: Array, metric: Metric, placement: Placement) -> Array:
    """Each row's nearest centre."""
    n, d = X.shape
    if n <= _FEW_ROWS or d > _SHORT_ROW or X.kind != "memory":
        return _assign(X, centers, metric, True, placement)[0]
    with _opened(X, centers, metric, placement) as dataset:
        return dataset.export_rows(assignment.nearest(dataset.engine, dataset.centers))


def transform(X: Source, centers: Array, metric: Metric, placement: Placement) -> Array:
    """The (n, k) distances: not squared, or 1 - cosine."""
    if not X.shape[0]:
        return X.empty_output((0, centers.shape[0]), _cost_dtype(X))
    with _opened(X, centers, metric, placement) as dataset:
        return dataset.export_rows(assignment.distances(dataset.engine, dataset.centers))


def inertia(
    X: Source, centers: Array, metric: Metric, placement: Placement, weights: Array | None
) -> float:
    """The weighted sum of the rows' costs."""
    (n, d), k = X.shape, centers.shape[0]
    if not n:
        return 0.0
    own_bytes = assign_bytes(n, d, k, weights is not None)
    try:
        dataset = open_dataset(X, placement, metric, k, own_bytes, weights=weights, centers=centers)
    except NoWeightError as error:
        return error.inertia
    squares = dataset.engine.assign(dataset.centers)[1]
    return dataset.export_total(float(total(dataset.data, squares)))


def _assign(
    X: Source, centers: Array, metric: Metric, check_finite: bool, placement: Placement
) -> tuple[Array, Array]:
    if not X.shape[0]:
        return _empty_outputs(X, (0,))
    is_few = X.shape[0] <= _FEW_ROWS and X.kind == "memory" and not X.is_sparse
    is_plain = placement.uses_numpy and metric == EUCLIDEAN and not placement.memory_limit
    if is_few and is_plain and (found := _assign_few(X, to_host(centers), placement)):
        return found
    with _opened(X, centers, metric, placement, check_finite) as dataset:
        labels, costs = _assign_opened(dataset, centers, check_finite)
        return dataset.export_rows(labels), dataset.export_rows(costs)


def _assign_opened(dataset: Dataset, given: Array, check_finite: bool) -> tuple[Array, Array]:
    are_centers_safe = is_safe_dtype(dataset.data, given)
    return assignment.assign(dataset.engine, dataset.centers, check_finite, are_centers_safe)


@contextlib.contextmanager
def _opened(
    X: Source, centers: Array, metric: Metric, placement: Placement, check_finite: bool = True
) -> Iterator[Dataset]:
    """A dataset for `assignment`. Where that finds a value that is not finite, this names it."""
    (n, d), k = X.shape, centers.shape[0]
    dataset = open_dataset(
        X, placement, metric, k, assign_bytes(n, d, k),
        centers=centers, purpose="labels" if check_finite else "unchecked labels",
    )  # fmt: skip
    try:
        yield dataset
    except assignment.NotFiniteError:
        xp = dataset.data.xp
        if xp.all(xp.isfinite(dataset.centers)):
            raise X.not_finite() from None
        raise not_finite("centers", dataset.centers) from None


@np.errstate(all="ignore")
def _assign_few(X: Source, centers: Array, placement: Placement) -> tuple[Array, Array] | None:
    """From the table of all costs. None unless those show that all values were ordinary."""
    rows = to_host(X.rows).astype(np.float64)
    if len(rows) * centers.size <= _FEW_DIFFERENCES:
        gaps = np.empty((len(rows), *centers.shape))
        gaps[...] = centers  # NumPy is slow to subtract across dtypes
        gaps -= rows[:, None]
        gaps *= gaps
        table = ordered_sum(gaps)
    else:  # with the roles swapped, the engine reads the centres as they are
        engine = placement.engine(Preprocessing(to_host).apply(centers))
        first = np.zeros(len(centers), np.int32)
        table = np.array([engine.costs(row[None], first) for row in rows])
    labels, costs = table.argmin(axis=1), table.min(axis=1)
    is_tiny = costs < safe_range_for(*X.shape).least_square
    has_vanished = is_tiny.any() and (rows != centers[labels])[is_tiny].any()
    if has_vanished or not math.isfinite(table.max()):
        return None
    return like(labels.astype(np.int32), X.model), like(costs.astype(_cost_dtype(X)), X.model)


def _empty_outputs(X: Source, shape: tuple[int, ...]) -> tuple[Array, Array]:
    return X.empty_output(shape, "int32"), X.empty_output(shape, _cost_dtype(X))


def _cost_dtype(X: Source) -> str:
    return "float32" if X.is_single else "float64"


def _assign_batch(
    X: Any, centers: Any, metric: Metric, check_finite: bool, resources: Resources
) -> tuple[Array, Array]:
    X = as_batch("X", X, may_be_empty=True)
    centers = as_batch("centers", centers, may_be_empty=True)
    batch, (b, n, d), k = Batch(X, None, centers), X.shape, centers.shape[1]
    check_shape("centers", centers, (b, k, d), "the problems and the columns of X")
    if not k:
        raise ValueError(f"centers has shape {(b, k, d)}: no rows; pass at least one")
    if not b * n:
        return _empty_outputs(batch.outline(), (b, n))

    def alone(placement: Placement, problem: int, cancelled: threading.Event | None) -> Part:
        rows, _, own = batch.problem(problem)
        with naming(problem):
            arrays = _assign(rows, own, metric, check_finite, placement)
        return Part(tuple(array[None, ...] for array in arrays), [])

    def together(placement: Placement, problems: range) -> Part | None:
        count, purpose = len(problems), "labels" if check_finite else "unchecked labels"
        own_bytes = assign_bytes(count * n, d, count * k)
        stack = open_stack(batch.part(problems), placement, metric, k, own_bytes, purpose=purpose)
        if stack is None:
            return None
        try:
            arrays = _assign_opened(stack, centers, check_finite)
        except assignment.NotFiniteError:  # the problem at fault is named once it runs alone
            return None
        xp = stack.data.xp
        return Part(tuple(stack.export_rows(xp.reshape(one, (count, n))) for one in arrays), [])

    work = Work(batch, k, alone, together, may_overlap=resources.memory_limit is None)
    labels, costs = run_batch(work, 1, resources)[0].arrays
    return labels, costs
