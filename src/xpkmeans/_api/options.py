"""What all public calls share: checks of the arguments that are not arrays, and their entry."""

import functools
import math
import numbers
import operator
import sys
from collections.abc import Callable, Collection
from typing import Any, Literal, ParamSpec, TypeVar

import array_api_compat as compat
import numpy as np

from .._algorithm.limits import Limits
from .._algorithm.metrics import METRICS
from .._input.placement import Resources
from .._ops.data import Metric
from .._ops.namespace import to_host

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def eager(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Within `torch.compile`, run `function` as it is. Dynamo would crash in tracing it."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if "torch._dynamo" not in sys.modules:
            return function(*args, **kwargs)
        result: Result = sys.modules["torch"].compiler.disable(function)(*args, **kwargs)
        return result

    return call


def integer(name: str, value: Any, most: float = math.inf, limit: str = "") -> int:
    """`value` as an int from 1 to `most`, which `limit` explains."""
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be an integer, not {value!r}; pass a whole number such as 8")
    if not 1 <= number <= most:
        allowed = f"from 1 to {most}, {limit}" if limit else "at least 1"
        raise ValueError(f"{name} is {number}; it must be {allowed}")
    return number


def tolerance(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"tol must be a number, not {value!r}; pass a share such as 1e-4, or 0")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"tol is {value}; it must be finite and at least 0")
    return float(value)


def choice(name: str, value: object, allowed: Collection[str], other: str = "") -> str:
    if not isinstance(value, str) or value not in allowed:
        listed = ", ".join(map(repr, allowed))
        raise ValueError(f"{name}={value!r} is not an option; use one of {listed}{other}")
    return value


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def metric(name: object) -> Metric:
    return METRICS[choice("metric", name, METRICS)]


def resources(device: object, engine: object, memory_limit: Any, n_threads: Any) -> Resources:
    if isinstance(memory_limit, float | np.floating) and math.isfinite(memory_limit):  # such as 2e9
        memory_limit = int(memory_limit)
    return Resources(
        device,
        choice("engine", engine, ("auto", "portable")) == "portable",
        None if memory_limit is None else integer("memory_limit", memory_limit),
        None if n_threads is None else integer("n_threads", n_threads),
    )


def limits(min_size: Any, max_size: Any, n: int, k: int) -> Limits | None:
    """The sizes that k clusters of n rows in all may have."""
    if min_size is None and max_size is None:
        return None
    lows, highs = _sizes("min_size", min_size, 0, 0, k), _sizes("max_size", max_size, n, 1, k)
    if (total := sum(lows)) > n:
        raise ValueError(
            f"min_size adds up to {total} rows over the {k} clusters, but X has only {n}; "
            "lower it, or k"
        )
    if (total := sum(highs)) < n:
        raise ValueError(
            f"max_size adds up to {total} rows over the {k} clusters, but X has {n}; raise it, or k"
        )
    for cluster, (low, high) in enumerate(zip(lows, highs, strict=True)):
        if low > high:
            raise ValueError(
                f"cluster {cluster} has min_size {low} and max_size {high}; "
                "min_size must be at most max_size"
            )
    return Limits(np.array(lows), np.array([min(high, n) for high in highs]))


def _sizes(name: str, value: Any, default: int, least: int, k: int) -> list[int]:
    if value is None:
        return [default] * k
    sizes = to_host(value) if compat.is_array_api_obj(value) else np.asarray(value)
    if sizes.dtype.kind not in "iu":
        raise TypeError(f"{name} must count rows in whole numbers, not {value!r}; pass integers")
    if sizes.shape not in ((), (k,)):
        raise ValueError(
            f"{name} has shape {sizes.shape}; pass one number, or one for each of the {k} clusters"
        )
    if sizes.min() < least:
        raise ValueError(f"{name} is {sizes.min()}; it must be at least {least}")
    return list(np.broadcast_to(sizes, k).tolist())


def refinement(value: object) -> Literal["auto"] | bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    choice("refine", value, ("auto",), ", True or False")
    return "auto"


def seed(random_state: Any) -> int:
    """One integer from which every random number of a fit follows."""
    if type(random_state) is int and random_state >= 0:
        return random_state
    if isinstance(random_state, np.integer):
        return seed(int(random_state))
    try:
        return int(np.random.default_rng(random_state).integers(2**63))
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"random_state={random_state!r} is not a seed; pass None, an integer of at least 0, "
            "or a NumPy Generator or RandomState"
        ) from None


def stored_format(kind: str, found: int, newest: int) -> None:
    if found > newest:
        raise ValueError(
            f"this {kind} was stored in format {found}, by a newer xpkmeans; "
            "upgrade xpkmeans to open it"
        )
