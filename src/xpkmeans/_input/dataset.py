"""X on its engine, and the way back to the caller's units, library and device."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .._algorithm.assignment import as_costs
from .._algorithm.footprint import WEIGHT_ROW
from .._algorithm.metrics import ZERO_ROW_COST, fill_zero_rows
from .._engines.base import Engine
from .._ops.data import Data, Metric, PerRow
from .._ops.exact_sums import choose_grid, usual_value_bytes
from .._ops.namespace import Array, to_host
from .._ops.scaling import (
    Scale,
    binary_exponents,
    choose_scale,
    clamp,
    least_row_size,
    safe_range,
)
from .arrays import not_finite
from .loading import load
from .placement import Placement
from .preprocessing import NoWeightError, Preprocessing, WeightScale
from .source import Source, pick, pick_rows
from .transfer import like, to_device

_TOO_WIDE = (
    "the values of X, or its weights, span too many orders of magnitude for the sums of squares to "
    "be computed; drop the extreme rows, or set negligible weights to 0"
)
# Below this, a float32 centre could round again on its way back to the caller's units.
_LEAST_SINGLE = 2.0**-100


@dataclass(frozen=True, slots=True)
class Dataset:
    """It serves any number of fits, one after another."""

    X: Source
    placement: Placement
    preprocessing: Preprocessing
    engine: Engine
    centers: Array
    """Any centres of the caller's, in the engine's units and the dtype `data.wide`."""
    weight_exponents: Sequence[int] = (0,)
    """For each stacked problem, the power of two that restores its weights."""
    zero_row_weights: Sequence[float] = ()
    """For each, the weight of its rows that have no direction. Empty if there are none."""
    n_zero_rows: int = 0
    """Those rows whose weight is not 0."""
    may_underflow: bool = False
    """Whether no scale could bring the least values or weights into range."""

    @property
    def data(self) -> Data:
        return self.engine.data

    def subset(self, indexes: NDArray[np.intp]) -> "Dataset":
        """The given rows, in memory on the engine's device and in its units, weighing the same."""
        data = self.data
        if data.is_in_memory:
            part = data.subset(pick(data.X, indexes))
        else:
            preprocessing = self.preprocessing._replace(spare_bytes=data.spare_bytes)
            part = preprocessing.apply(pick_rows(self.X, indexes))
        X = Source(part.X, self.X.model, "memory")
        return Dataset(X, self.placement, self.preprocessing, self.placement.engine(part), None)

    def restore_centers(self, centers: Array) -> Array:
        """A copy in the caller's units."""
        scale, data = self.preprocessing.scale, self.data
        if scale is None:
            return data.xp.asarray(centers, copy=True)
        return data.xp.astype(scale.undo(data.xp.astype(centers, data.wide)), centers.dtype)

    def export_centers(self, centers: Array) -> Array:
        """A copy in the caller's units and library, and on the caller's device."""
        return like(self.restore_centers(centers), self.X.model)

    def export_rows(self, values: PerRow) -> Array:
        """Per-row values as one array of the caller's kind."""
        joined = self.data.join(values)
        return joined if self.X.kind == "dask" else like(joined, self.X.model)

    def export_costs(self, squares: PerRow) -> Array:
        """The caller's costs, for the rows' squared distances in the engine's units."""
        costs = self.data.map(_restore_costs, squares, self.preprocessing.scale)
        return self.export_rows(fill_zero_rows(self.data, costs, ZERO_ROW_COST))

    def export_total(self, total: float, problem: int = 0) -> float:
        """A problem's weighted sum of squared distances, as the caller's sum of costs."""
        if self.may_underflow and total < safe_range(self.data).least_square:
            raise ValueError(_TOO_WIDE)
        return self.restore_total(total, problem) + self._cost_of_zero_rows(problem)

    def export_inertias(self, totals: NDArray[np.float64], problem: int = 0) -> NDArray[np.float64]:
        """The same for each cluster. Rows that have no direction are in the first."""
        inertias = np.array([self.restore_total(total, problem) for total in totals.tolist()])
        inertias[0] += self._cost_of_zero_rows(problem)
        return inertias

    def restore_total(self, total: float, problem: int = 0) -> float:
        """Rows that have no direction are left out."""
        scale = self.preprocessing.scale
        shift = 0 if scale is None else scale.shift_of(math.sqrt(total))
        power = self.weight_exponents[problem] - 2 * shift
        return _times_two_to(total * self.data.metric.cost_per_square, power)

    def _cost_of_zero_rows(self, problem: int) -> float:
        return ZERO_ROW_COST * self.zero_row_weights[problem] if self.zero_row_weights else 0.0


def open_dataset(
    X: Source,
    placement: Placement,
    metric: Metric,
    k: int,
    own_bytes: int,
    *,
    weights: Array | None = None,
    centers: Array | None = None,
    centers_name: Literal["centers", "init", "fixed"] = "centers",
    purpose: Literal["sums", "labels", "unchecked labels"] = "sums",
    n_problems: int = 1,
) -> Dataset:
    """Put X on its engine, beside the `own_bytes` that the algorithm holds for k clusters.

    For sums, a pass checks the rows and brings their squares into range. Labels need no such pass,
    since `assignment` checks and scales each row by itself. For unchecked ones nothing is read from
    a device. Stacked problems, which lie end to end in X, are refused if they need scaling.
    """
    sum_bytes = 0
    if purpose == "sums":
        sum_bytes = usual_value_bytes(X.is_single, weights is not None, X.is_sparse)
    preprocessing = Preprocessing(placement.fetch, X.is_single, metric, sum_bytes=sum_bytes)
    engine, weight_scale = load(X, placement, preprocessing, weights, k, own_bytes, n_problems)
    if centers is not None:
        centers = _import_centers(engine.data, centers, centers_name, purpose != "unchecked labels")
    if purpose != "sums":
        return Dataset(X, placement, preprocessing, engine, centers)

    def load_again() -> tuple[Engine, WeightScale]:
        """With what has changed. The last engine must be gone: it may hold a copy of the rows."""
        return load(X, placement, preprocessing, weights, k, own_bytes, n_problems)

    magnitudes, n_zero_rows, farthest = _inspect(X, engine, centers, centers_name)
    safe, has_zero_rows = safe_range(engine.data), n_zero_rows > 0
    # A fit leaves its starts behind, so they do not count towards the scale.
    kept = (centers, farthest) if centers_name != "init" else (None, 0.0)
    scale, may_underflow = _scale_for(engine.data, magnitudes, *kept, weight_scale.bits)
    exponents, zero_row_weights = weight_scale.exponents, list[float]()
    if scale is not None:
        preprocessing = preprocessing._replace(scale=scale)
        del engine
        engine, _ = load_again()
        magnitudes = to_host(engine.magnitudes()).tolist()
        centers, farthest = None if centers is None else scale.apply(centers), math.inf
    elif has_zero_rows:
        own_bytes += 0 if weights is not None else WEIGHT_ROW * X.shape[0]
        weights, zero_row_weights, n_zero_rows = _set_zero_rows_aside(engine.data, weight_scale)
        del engine
        engine, again = load_again()
        exponents = list(map(operator.add, exponents, again.exponents))

    grid = choose_grid(engine.data, magnitudes)
    if placement.memory_limit and grid.value_bytes > sum_bytes:
        preprocessing = preprocessing._replace(sum_bytes=grid.value_bytes)
        del engine
        engine, _ = load_again()
    engine.grid = grid
    if has_zero_rows:
        engine.data = replace(engine.data, zero_rows=engine.data.map_rows(_zero_rows))

    edge = safe.edge
    if centers_name == "init":  # an empty cluster keeps its start, in the dtype of centres
        edge = min(edge, float(engine.data.xp.finfo(engine.data.dtype).max))
    if centers is not None and farthest > edge:
        centers = clamp(centers, edge)
    return Dataset(
        X, placement, preprocessing, engine, centers,
        exponents, zero_row_weights, n_zero_rows, may_underflow,
    )  # fmt: skip


@np.errstate(over="ignore")
def _restore_costs(part: Data, squares: Array, scale: Scale | None) -> Array:
    return as_costs(part, squares if scale is None else scale.undo(part.xp.sqrt(squares)) ** 2)


def _scale_for(
    data: Data,
    magnitudes: list[list[float]],
    centers: Array | None,
    farthest: float,
    weight_bits: int,
) -> tuple[Scale | None, bool]:
    """The scale that the rows and centres need, if any, and whether sums may underflow even so."""
    safe, peak, least = safe_range(data), max(magnitudes[0]), min(*magnitudes[1], 1.0)
    may_underflow = weight_bits > 2 * safe.top
    if data.metric.has_unit_length:
        return None, may_underflow
    if least < safe.least:  # it matters only if a whole row is tiny
        least = float(data.xp.min(data.collect(data.map_rows(least_row_size))[0]))
    is_safe = all(not size or safe.least <= size <= safe.most for size in (peak, least, farthest))
    if (is_safe and weight_bits <= 2 * safe.top // 3) or not (found := _exponents(data, centers)):
        return None, may_underflow
    is_subnormal = centers is None and data.dtype != data.wide and peak < _LEAST_SINGLE
    if data.n_problems > 1 or is_subnormal:
        raise ValueError(_TOO_WIDE)
    scale, is_complete = choose_scale(data, found, weight_bits)
    return scale, may_underflow or not is_complete


def _import_centers(data: Data, centers: Array, name: str, check: bool) -> Array:
    """On the data's device, and prepared as rows are: a row and a centre alike stay equal."""
    given = data.subset(to_device(data, centers))
    prepared, xp = data.metric.prepare(given), data.xp
    if check and prepared is not given:
        if not xp.all(xp.isfinite(prepared.X)):
            raise not_finite(name, given.X)
        if prepared.zero_rows is not None and xp.any(prepared.zero_rows):
            raise ValueError(
                f"{name} is zero in row {int(xp.nonzero(prepared.zero_rows)[0][0])}, but a centre "
                "needs a direction under metric='cosine'; drop or replace that row"
            )
    return xp.astype(prepared.X, data.wide, copy=False)


def _inspect(
    X: Source, engine: Engine, centers: Array | None, centers_name: str
) -> tuple[list[list[float]], int, float]:
    """Check that all values are finite, with one pass and one read.

    Returns `Engine.magnitudes`, the number of rows that have no direction, and the largest
    magnitude in the centres.
    """
    data, xp, b = engine.data, engine.data.xp, engine.data.n_problems
    (figures,) = data.collect(engine.map_shards(_inspect_shard))
    farthest = data.put(0.0, data.wide) if centers is None else xp.max(xp.abs(centers))
    figures = to_host(xp.concat((figures, farthest[None])))
    shards, farthest = figures[:-1].reshape(-1, 2 * b + 1), float(figures[-1])
    peaks, leasts = shards[:, :b].max(axis=0).tolist(), shards[:, b:-1].min(axis=0).tolist()
    if not all(map(math.isfinite, peaks)):
        raise X.not_finite()
    if not math.isfinite(farthest):
        raise not_finite(centers_name, centers)
    return [peaks, leasts], int(sum(shards[:, -1].tolist())), farthest


def _inspect_shard(engine: Engine) -> tuple[Array]:
    data, xp = engine.data, engine.data.xp
    count = data.put([0.0], data.wide)
    if data.zero_rows is not None:
        count = xp.sum(xp.astype(data.zero_rows, data.wide), keepdims=True)
    return (xp.concat((xp.reshape(engine.magnitudes(), (-1,)), count)),)


def _exponents(data: Data, centers: Array | None) -> list[int]:
    """The binary exponents that occur in X and in the centres, descending."""
    found = [data.collect(data.map_rows(binary_exponents))[0]]
    if centers is not None:
        found += binary_exponents(data.subset(centers))
    return sorted({int(exponent) for each in found for exponent in to_host(each)}, reverse=True)


def _set_zero_rows_aside(data: Data, scale: WeightScale) -> tuple[Array, list[float], int]:
    """Weights of 0 for the rows with no direction; what those weighed; how many had a weight."""
    is_zero = data.map_rows(_zero_rows)
    counts, totals, others = to_host(data.add(_weigh_zero_rows, is_zero))
    restored = list(map(_times_two_to, totals.tolist(), scale.exponents))
    if not others.all():
        error = NoWeightError(
            "X is zero in every row of positive weight, but metric='cosine' needs rows that have a "
            "direction; pass some, or use metric='euclidean'"
        )
        error.inertia = ZERO_ROW_COST * restored[0]
        raise error
    return data.join(data.map(_other_weights, is_zero)), restored, int(counts.sum())


def _zero_rows(part: Data) -> Array:
    if part.zero_rows is None:
        return part.xp.zeros(part.X.shape[0], dtype=part.xp.bool, device=part.device)
    return part.zero_rows


def _other_weights(part: Data, is_zero: Array) -> Array:
    return part.weigh(part.xp.astype(~is_zero, part.wide))


def _weigh_zero_rows(part: Data, is_zero: Array) -> Array:
    """(3, problems): the count and the weight of the zero rows, and the weight of the others."""
    xp, weights = part.xp, part.weigh(part.xp.astype(is_zero, part.wide))
    terms = xp.sign(weights), weights, _other_weights(part, is_zero)
    return xp.stack([xp.sum(xp.reshape(term, (part.n_problems, -1)), axis=1) for term in terms])


def _times_two_to(value: float, exponent: int) -> float:
    try:
        return math.ldexp(value, exponent)
    except OverflowError:
        return math.inf
