"""Checks an installed copy of xpkmeans: it is whole, and its CPU engine compiles and runs."""

import sys
from pathlib import Path

import numpy as np

import xpkmeans

installed = Path(xpkmeans.__file__).parent
source = Path(__file__).parents[1] / "src" / "xpkmeans"
assert installed.is_relative_to(sys.prefix), installed
for path in (*source.rglob("*.py"), source / "py.typed"):
    assert (installed / path.relative_to(source)).exists(), f"{path} was not installed"

xpkmeans.precompile()
X = np.tile(np.eye(4, dtype=np.float32), (10_000, 1))
result = xpkmeans.kmeans(X, 4, init=X[:4], device="cpu")
assert (result.engine, result.counts.tolist()) == ("cpu", [10_000] * 4), result
print(result)
