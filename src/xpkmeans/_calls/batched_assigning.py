"""`assign` for a batch."""

from threading import Event
from typing import Any

import numpy as np

from .._algorithm.footprint import assign_bytes
from .._api.assign import assign_on
from .._api.scheduling import Part, Work, run_batch
from .._boundary.problems import Batch, as_batch, naming, prepare_stack
from .._input.arrays import check_shape
from .._input.budget import Demand
from .._input.placement import Placement
from .._ops.namespace import Array


def assign_batched(
    X: Any,
    centers: Any,
    device: str,
    engine: str,
    *,
    is_spherical: bool,
    memory_limit: int | None,
    check_finite: bool,
) -> tuple[Array, Array]:
    X, centers = as_batch("X", X), as_batch("centers", centers)
    batch, (b, n, d), k = Batch(X, None, centers), X.shape, centers.shape[1]
    check_shape("centers", centers, (b, k, d), "the problems and the columns of X")
    options: dict[str, Any] = {"is_spherical": is_spherical, "check_finite": check_finite}

    def alone(placement: Placement, problem: int, cancelled: Event | None) -> Part:
        rows, _, own = batch.problem(problem)
        with naming(problem):
            arrays = assign_on(placement, X=rows, centers=own, memory_limit=memory_limit, **options)
        return Part(tuple(array[None, ...] for array in arrays), [])

    def together(placement: Placement, _: Placement, problems: range) -> Part | None:
        count = len(problems)
        demand = Demand(count * k, assign_bytes(count * n, d, count * k), memory_limit)
        with np.errstate(all=None if check_finite else "ignore"):
            if not (stack := prepare_stack(batch.part(problems), placement, demand, **options)):
                return None
            ready, xp = stack.ready, stack.ready.engine.data.xp
            labels, costs = (xp.reshape(v, (count, n)) for v in ready.engine.assign(ready.centers))
            return Part((ready.export_rows(labels), ready.export_costs(costs)), [])

    work = Work(batch, k, alone, together, may_overlap=memory_limit is None)
    labels, costs = run_batch(work, 1, device, engine)[0].arrays
    return labels, costs
