"""`assign`, and what else a fitted model gives for new rows: labels, distances and inertia."""

import contextlib
import math
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from .._algorithm import assignment
from .._algorithm.balancing import assign_within
from .._algorithm.footprint import assign_bytes, limited_assign_bytes
from .._input.arrays import as_real_array, check_matrix, check_shape, not_finite
from .._input.dataset import Dataset, open_dataset
from .._input.placement import Placement, Resources, run_placed
from .._input.preprocessing import NoWeightError, Preprocessing
from .._input.source import Source, as_source
from .._input.stacks import Batch, as_batch, end_to_end, naming, open_stack
from .._input.transfer import like
from .._ops.data import EUCLIDEAN, Metric
from .._ops.namespace import Array, namespace, ordered_sum, to_host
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
# Finding several nearest centres takes the portable engine as long as so many passes.
_RANKING_PASSES = 6
_BALANCING_PASSES = 25


@options.eager
def assign(
    X: Any,
    centers: Any,
    *,
    n_nearest: int | None = None,
    min_size: Any = None,
    max_size: Any = None,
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
        X may be a batch of shape (b, n, d), with these or with (b, k, d) centres. The results are
        then (b, n).
    n_nearest : int from 1 to k, or None
        Find so many centres for each row, nearest first. The results get one more axis.
    min_size, max_size : as for `kmeans`
        The labels are those of least total cost that keep to them. Not for batches or `n_nearest`.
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
    >>> assign([[9]], [[1], [11], [8]], n_nearest=2)
    (array([[2, 1]], dtype=int32), array([[1., 4.]]))
    """
    resources = options.resources(device, engine, memory_limit, n_threads)
    centers = as_real_array("centers", centers)
    if centers.ndim != 3:
        check_matrix("centers", tuple(centers.shape))
    if n_nearest is not None:
        n_nearest = options.integer(
            "n_nearest", n_nearest, centers.shape[-2], "the number of centres"
        )
    query = Query(options.metric(metric), options.flag("check_finite", check_finite), n_nearest)
    X = as_real_array("X", X) if isinstance(X, list | tuple) else X
    if min_size is not None or max_size is not None:
        return _assign_within(X, centers, query, (min_size, max_size), resources)
    if centers.ndim == 3:
        return _assign_batch(X, centers, query, resources)
    if len(getattr(X, "shape", ())) == 3:
        return _assign_to_one_codebook(X, centers, query, resources)
    return assign_rows(as_source(X, may_be_empty=True), centers, query, resources)


class Query(NamedTuple):
    """What is asked about each row."""

    metric: Metric
    check_finite: bool = True
    n_nearest: int | None = None

    @property
    def tail(self) -> tuple[int, ...]:
        """The shape of one row's answer."""
        return (self.n_nearest,) if self.n_nearest else ()


def assign_rows(
    X: Source, centers: Array, query: Query, resources: Resources
) -> tuple[Array, Array]:
    k = centers.shape[0]
    check_shape("centers", centers, (k, X.shape[1]), "the columns of X")
    passes = _RANKING_PASSES if query.n_nearest else 1
    return run_placed(partial(_assign, X, centers, query), X, k, passes, resources)


def predict(X: Source, centers: Array, metric: Metric, placement: Placement) -> Array:
    """Each row's nearest centre."""
    n, d = X.shape
    if n <= _FEW_ROWS or d > _SHORT_ROW or X.kind != "memory":
        return _assign(X, centers, Query(metric), placement)[0]
    with _opened(X, centers, Query(metric), placement) as dataset:
        return dataset.export_rows(assignment.nearest(dataset.engine, dataset.centers))


def transform(X: Source, centers: Array, metric: Metric, placement: Placement) -> Array:
    """The (n, k) distances: not squared, or 1 - cosine."""
    if not X.shape[0]:
        return X.empty_output((0, centers.shape[0]), _cost_dtype(X))
    with _opened(X, centers, Query(metric), placement) as dataset:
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


def _assign(X: Source, centers: Array, query: Query, placement: Placement) -> tuple[Array, Array]:
    metric, check_finite, count = query
    if not X.shape[0]:
        return _empty_outputs(X, (0, *query.tail))
    is_few = X.shape[0] <= _FEW_ROWS and X.kind == "memory" and not X.is_sparse and not count
    is_plain = placement.uses_numpy and metric == EUCLIDEAN and not placement.memory_limit
    if is_few and is_plain and (found := _assign_few(X, to_host(centers), placement)):
        return found
    with _opened(X, centers, query, placement) as dataset:
        if count:
            labels, costs = assignment.several_nearest(dataset.engine, dataset.centers, count)
        else:
            labels, costs = _assign_opened(dataset, centers, check_finite)
        return dataset.export_rows(labels), dataset.export_rows(costs)


def _assign_opened(dataset: Dataset, given: Array, check_finite: bool) -> tuple[Array, Array]:
    are_centers_safe = is_safe_dtype(dataset.data, given)
    return assignment.assign(dataset.engine, dataset.centers, check_finite, are_centers_safe)


@contextlib.contextmanager
def _opened(X: Source, centers: Array, query: Query, placement: Placement) -> Iterator[Dataset]:
    """A dataset for `assignment`. Where that finds a value that is not finite, this names it."""
    (n, d), k = X.shape, centers.shape[0]
    dataset = open_dataset(
        X, placement, query.metric, k, assign_bytes(n, d, k, n_nearest=query.n_nearest or 1),
        centers=centers, purpose="labels" if query.check_finite else "unchecked labels",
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


def _assign_within(
    X: Any, centers: Array, query: Query, sizes: tuple[Any, Any], resources: Resources
) -> tuple[Array, Array]:
    if query.n_nearest or centers.ndim == 3:
        raise ValueError(
            "min_size and max_size give each row of one problem one label; "
            "leave out n_nearest, and pass a batch's problems one by one"
        )
    X, k = as_source(X, may_be_empty=True), centers.shape[0]
    check_shape("centers", centers, (k, X.shape[1]), "the columns of X")
    if not (limits := options.limits(*sizes, X.shape[0], k)) or not X.shape[0]:
        return _empty_outputs(X, (0,))

    def job(placement: Placement) -> tuple[Array, Array]:
        own_bytes = limited_assign_bytes(X.shape[0], centers.shape[1], k)
        dataset = open_dataset(X, placement, query.metric, k, own_bytes, centers=centers)
        labels = assign_within(dataset.engine, dataset.centers, limits)
        costs = dataset.export_costs(dataset.engine.costs(dataset.centers, labels))
        return dataset.export_rows(labels), costs

    return run_placed(job, X, k, _BALANCING_PASSES, resources)


def _assign_to_one_codebook(
    X: Any, centers: Array, query: Query, resources: Resources
) -> tuple[Array, Array]:
    X = as_batch("X", X, may_be_empty=True)
    found = assign_rows(as_source(end_to_end(X), may_be_empty=True), centers, query, resources)
    labels, costs = (namespace(each).reshape(each, (*X.shape[:2], *query.tail)) for each in found)
    return labels, costs


def _assign_batch(X: Any, centers: Any, query: Query, resources: Resources) -> tuple[Array, Array]:
    metric, check_finite, n_nearest = query
    X = as_batch("X", X, may_be_empty=True)
    centers = as_batch("centers", centers, may_be_empty=True)
    batch, (b, n, d), k = Batch(X, None, centers), X.shape, centers.shape[1]
    check_shape("centers", centers, (b, k, d), "the problems and the columns of X")
    if not k:
        raise ValueError(f"centers has shape {(b, k, d)}: no rows; pass at least one")
    if not b * n:
        return _empty_outputs(batch.outline(), (b, n, *query.tail))

    def alone(placement: Placement, problem: int, cancelled: threading.Event | None) -> Part:
        rows, _, own = batch.problem(problem)
        with naming(problem):
            arrays = _assign(rows, own, query, placement)
        return Part(tuple(array[None, ...] for array in arrays), [])

    def together(placement: Placement, problems: range) -> Part | None:
        if n_nearest:
            return None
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
