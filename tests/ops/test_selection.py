"""The largest values are found without sorting them all."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from xpkmeans._ops.data import Data
from xpkmeans._ops.per_row import kth_largest, largest


@pytest.mark.parametrize("seed", range(40))
def test_selection_agrees_with_a_sort(seed):
    rng = np.random.default_rng(seed)
    n = int(10 ** rng.uniform(0, 4))
    k, levels = int(n ** rng.random()), rng.choice([1, 3, 100, 10**9])
    values = rng.integers(levels, size=n).astype(float)
    values = [values, np.sort(values), np.sort(values)[::-1]][seed % 3]
    order = np.argsort(-values, stable=True)
    assert kth_largest(values, k) == values[order[k - 1]]
    data = Data(values[:, None], None, np, "cpu", np.float64, np.float64)
    assert_array_equal(largest(data, values, k), order[:k])
