"""Checks the values once they are on their device, and builds the engine on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import array_api_compat as compat
import numpy as np

from .._data import Data, chunks
from .._engines.protocol import Engine
from .._namespace import Array, namespace, to_host, widest_float
from .arrays import describe_place
from .transfer import like

_SINGLE = {"float32", "float16", "bfloat16", "int8", "uint8", "bool"}
_READ_IN_PLACE = _SINGLE - {"bool"} | {"float64", "int16", "uint16"}


@dataclass(frozen=True, slots=True)
class Prepared:
    """An engine, and the way back from its units to the caller's."""

    engine: Engine
    centers: Array | None
    """The caller's centres, in the engine's units and the dtype `data.wide`."""
    half_scale: Array = 1.0
    """X was multiplied by this power of two twice, since its square may be out of range."""
    weight_exponent: int = 0

    def restore_centers(self, centers: Array) -> Array:
        """A copy of `centers` in the caller's units."""
        return centers / self.half_scale / self.half_scale

    def restore_costs(self, costs: Array) -> Array:
        xp = self.engine.data.xp
        with np.errstate(over="ignore", under="ignore"):
            if not isinstance(self.half_scale, float) or self.half_scale != 1:
                costs = self.restore_centers(self.restore_centers(costs))
            return xp.astype(costs, self.engine.data.dtype, copy=False)

    def restore_total(self, total: float) -> float:
        """A weighted sum of squares in the caller's units."""
        try:
            return math.ldexp(total, self.weight_exponent - 4 * int(math.log2(self.half_scale)))
        except OverflowError:
            return math.inf


def dtype_name(array: Array) -> str:
    dtype = array.dtype
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]


def is_single(source: Array) -> bool:
    """Whether centres for `source` are float32."""
    return dtype_name(source) in _SINGLE or widest_float(source) == namespace(source).float32


def as_rows(X: Array) -> Array:
    """X in a dtype and an order that engines read. It is copied only if it is in another."""
    xp, name = namespace(X), dtype_name(X)
    if name == "bool":
        X = X.view(xp.uint8) if isinstance(X.dtype, np.dtype) else xp.astype(X, xp.uint8)
    elif name not in _READ_IN_PLACE:
        X = xp.astype(X, widest_float(X))
    if xp is np:
        return np.require(X, X.dtype.newbyteorder("="), ("C", "A"))
    return xp.ascontiguousarray(X) if compat.is_cupy_array(X) else X


def prepare(
    X: Array,
    make_engine: Callable[[Data], Engine],
    single: bool,
    *,
    weights: Array | None = None,
    centers: Array | None = None,
    centers_name: str = "centers",
    check_finite: bool = True,
) -> Prepared:
    """With `check_finite=False`, nothing is read from a device."""
    X = as_rows(X)
    xp, wide = namespace(X), widest_float(X)
    data = Data(X, None, xp, compat.device(X), xp.float32 if single else wide, wide)
    weight_exponent = 0
    if weights is not None:
        weights, weight_exponent = _normalise_weights(data, weights)
        data = replace(data, weights=weights)
    engine = make_engine(data)
    peak = engine.peak()
    if centers is None:
        peaks = xp.reshape(peak, (1,))
    else:
        centers = _beside(data, centers)
        center_peaks = xp.max(xp.abs(centers), axis=1)
        peaks = xp.stack((peak, xp.max(center_peaks), xp.min(center_peaks)))
    is_known = check_finite or xp is np
    if is_known:
        peaks = to_host(peaks)
    if check_finite and not math.isfinite(peaks[0]):
        raise _not_finite("X", X)
    if check_finite and centers is not None and not math.isfinite(peaks[1]):
        raise _not_finite(centers_name, centers)

    half_scale = 1.0
    top = _top_exponent(data)
    if X.dtype == wide or (centers is not None and is_known):
        # Far centres cannot win a label while one is near, so only the nearest sets the scale.
        half_scale = _half_scale(namespace(peaks).maximum(peaks[0], peaks[-1]), top)
        half_scale = float(half_scale) if is_known else half_scale
    with np.errstate(over="ignore", under="ignore"):
        if not is_known and X.dtype == wide or half_scale != 1:
            scaled = xp.astype(X, wide, copy=False) * half_scale * half_scale
            engine = make_engine(replace(data, X=scaled))
            centers = None if centers is None else centers * half_scale * half_scale
    if centers is not None and not (is_known and half_scale == 1 and peaks[1] < 2.0**top):
        edge = 2.0**top * 4 * math.sqrt(X.shape[1])
        centers = xp.clip(centers, -edge, edge)
    return Prepared(engine, centers, half_scale, weight_exponent)


def _beside(data: Data, array: Array) -> Array:
    """A small array from anywhere, on the data's device and in its exact dtype."""
    if namespace(array) is np or (data.wide != data.xp.float64 and namespace(array) is not data.xp):
        precision = np.float64 if data.wide == data.xp.float64 else np.float32
        array = np.ascontiguousarray(to_host(array), dtype=precision)
    elif dtype_name(array) == "bfloat16":
        array = namespace(array).astype(array, namespace(array).float32)
    moved = data.xp.astype(like(array, data.X), data.wide, copy=False)
    return data.xp.reshape(data.xp.reshape(moved, (-1,)), moved.shape)  # C order


def _normalise_weights(data: Data, weights: Array) -> tuple[Array | None, int]:
    """Weights of at most 1, and the power of two that restores them."""
    xp = data.xp
    weights = _beside(data, weights)
    least, most = to_host(xp.stack((xp.min(weights), xp.max(weights)))).tolist()
    if not math.isfinite(least + most / 2):
        raise _not_finite("sample_weight", weights)
    if least < 0:
        row = int(xp.argmin(weights))
        raise ValueError(f"sample_weight is {least} in row {row}; weights must be at least 0")
    if most == 0:
        raise ValueError("sample_weight is 0 in every row; give at least one a positive weight")
    if least == most == 1:
        return None, 0
    exponent = math.frexp(most)[1]
    return weights * 2.0 ** -(exponent // 2) * 2.0 ** (exponent // 2 - exponent), exponent


def _top_exponent(data: Data) -> int:
    """Below 2 to this power, no sum of squares that the algorithm forms can overflow."""
    n, d = data.X.shape
    largest = 1023 if data.wide == data.xp.float64 else 127
    return int(largest - 14 - (n * d * d).bit_length()) // 2


def _half_scale(peak: Array, top: int) -> Array:
    """The square root of a power of two that brings `peak` to where squares are safe."""
    xp = namespace(peak)
    exponent = xp.ceil(xp.log2(xp.where((peak > 0) & xp.isfinite(peak), peak, 1.0)))
    is_safe = (exponent <= top) & (exponent >= -top / 4)
    return 2.0 ** xp.where(is_safe, 0.0, xp.floor((top - 1 - exponent) / 2))


def _not_finite(name: str, array: Array) -> ValueError:
    xp = namespace(array)
    table = xp.reshape(array, (array.shape[0], -1))
    width = table.shape[1]
    for rows in chunks(table.shape[0], (1 << 22) // width):
        values = xp.reshape(xp.astype(table[rows, :], widest_float(array)), (-1,))
        (bad,) = xp.nonzero(~xp.isfinite(values))
        if bad.shape[0]:
            first = int(bad[0])
            place = (rows.start + first // width, first % width)[: array.ndim]
            return ValueError(
                f"{name} holds {float(values[first])} in {describe_place(place)}; "
                "drop or fill the values that are NaN or infinite"
            )
    raise AssertionError(f"{name} is finite")
