"""A tiny problem on which the kernels must agree with the portable engine before they are used."""

import cupy
import numpy as np

from ..._data import Data
from ..._namespace import namespace
from ..portable import PortableEngine
from .engine import CudaEngine


def self_check() -> None:
    """Raise unless the two engines label and tally alike on the current device."""
    rng = np.random.default_rng(0)
    X = cupy.asarray(rng.integers(-4, 5, (300, 3)).astype(np.float32))  # a grid, for exact ties
    data = Data(X, None, namespace(X), X.device, cupy.float32, cupy.float64)
    engine, reference = CudaEngine(data), PortableEngine(data)
    step = engine.repeated(engine.step)
    for shift in (0.0, 0.25):
        centers = X[:9] + shift
        tally = step(centers)
        expected = reference.adopt(reference.nearest(centers), tally.anchors)
        pairs = [
            (engine.labels, reference.labels),
            (engine.costs(centers, engine.labels), reference.costs(centers, reference.labels)),
            *zip(tally, expected, strict=True),
        ]
        # Multiples of 1/4 add up without rounding.
        if not all(np.array_equal(ours.get(), theirs.get()) for ours, theirs in pairs):
            raise RuntimeError("its results differ from the portable engine's")
