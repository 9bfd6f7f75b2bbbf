"""What a centre's neighbours say about its rows' lower bound.

One bound for all other centres would fall by the largest move of any. But only a few centres are
near a row's own, and by the triangle inequality the rest cannot come close, however they move.
"""

import numpy as np

from ..._namespace import Array
from .codebook import CLEARANCE, NEAR_DRIFT, OWN_DRIFT, Codebook
from .exact import exact_cost
from .filter import ZERO, Frame, bracket
from .jit import kernel
from .plan import reading_work
from .pool import Job, bind, threads_for
from .simd.arithmetic import maximum, minimum
from .simd.primitive import keep_rolled
from .tasks import Tasks, claim
from .tuning import BATCH_CLUSTERS


def neighbours_job(frame: Frame, book: Codebook) -> Job:
    """It completes the book's `drift`."""
    k, d = book.centers.shape
    work = k * reading_work(k, d)
    scratch = np.empty((threads_for(work, is_repeated=True), k))
    variant = frame.shift.dtype, book.points.dtype
    calls = [bind(_write_neighbours, variant, frame, book, own) for own in scratch]
    return Job(k, work, calls, BATCH_CLUSTERS)


@kernel
def _write_neighbours(frame: Frame, book: Codebook, costs: Array, tasks: Tasks) -> None:
    """A centre has up to four neighbours; more spare no more rows. `costs` is scratch, for k."""
    centers, drift = book.centers, book.drift
    for label in claim(tasks):
        first = second = third = fourth = fifth = np.inf
        for other in range(np.uint64(len(centers))):
            cost = exact_cost(centers, np.uint32(label), centers, np.uint32(other))
            cost = costs[other] = np.inf if other == label else cost
            first, cost = minimum(first, cost), maximum(first, cost)
            second, cost = minimum(second, cost), maximum(second, cost)
            third, cost = minimum(third, cost), maximum(third, cost)
            fourth, fifth = minimum(fourth, cost), minimum(fifth, maximum(fourth, cost))
        farthest = ZERO
        for other in range(np.uint64(len(centers))):
            keep_rolled()
            if costs[other] < fifth:
                farthest = maximum(drift[other, OWN_DRIFT], farthest)
        drift[label, NEAR_DRIFT], drift[label, CLEARANCE] = farthest, bracket(fifth, frame)[0]
