"""What a mini-batch fit leaves for the caller, and for the next batch."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._algorithm.mini_batch import State
from ..._input import scaling
from ..._input.dataset import Prepared
from ..._input.transfer import like
from ..._ops.namespace import Array, to_host
from .settings import Settings


class Memory(NamedTuple):
    """What the next batch needs beside the centres. It is on the host, whatever the device."""

    remainders: NDArray[np.float32] | None
    """What rounding to float32 took from the centres."""
    masses: NDArray[np.float64]
    mass_exponent: int
    """The power of two that brings the masses to the caller's units."""
    n_unjudged: int
    n_steps: int
    seed: int


class Outcome(NamedTuple):
    centers: Array
    memory: Memory
    labels: Array | None
    inertia: float | None


def in_callers_units(ready: Prepared, centers: Array) -> Array:
    centers = to_host(centers)
    return centers if ready.half_scale is None else scaling.scale(centers, 1 / ready.half_scale)


def export_state(
    ready: Prepared, exact: Array, is_single: bool, state: State, n_steps: int, settings: Settings
) -> tuple[Array, Memory]:
    rounded = exact.astype(np.float32) if is_single else exact
    remainders = (exact - rounded).astype(np.float32) if is_single else None
    masses = state.masses, ready.weight_exponent
    memory = Memory(remainders, *masses, state.n_unjudged, n_steps, settings.seed)
    return like(rounded, ready.X.model), memory
