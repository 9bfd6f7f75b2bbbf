"""What a mini-batch fit is asked to do."""

from dataclasses import dataclass

import numpy as np

from ..._algorithm.footprint import fit_bytes
from ..._algorithm.lloyd import Rules
from ..._algorithm.restarts import Plan
from ..._input.source import Source
from ..._ops.namespace import Array

# Each purpose has its own stream of random numbers, so how far one is drawn ahead changes nothing.
SAMPLING, SEEDING, BATCHING, MOVING = range(4)


@dataclass(frozen=True, slots=True)
class Settings:
    """The parameters of `MiniBatchKMeans`, checked."""

    k: int
    seed: int
    batch_size: int
    init_size: int
    n_init: int
    max_iter: int
    tol: float
    patience: float
    ratio: float
    compute_labels: bool
    is_spherical: bool
    memory_limit: int | None
    verbose: bool

    def rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng((self.seed, *purpose))

    @property
    def repair(self) -> Plan:
        """A fit of no iterations only labels, and fills the clusters that are empty."""
        return Plan(self.k, 1, self.seed, False, Rules(0, 0.0, "farthest"))


def work_bytes(
    X: Source, n_rows: int, init: str | None, weights: Array | None, settings: Settings
) -> int:
    """What the algorithm holds for so many of the rows."""
    n, d = X.shape
    n_stored = X.rows.nnz * n_rows // n if X.is_sparse else None
    return fit_bytes(n_rows, d, settings.repair, init, weights is not None, n_stored)
