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
    centers = X[:70].copy()
    with engine.iterating(
        centers, lambda tally, _: tally.anchors + 0.25, lambda *_: None
    ) as iterate:
        for is_last in (False, True):
            labels = reference.nearest(centers)
            tally, following, _ = iterate(centers, is_last)
            pairs = [
                (engine.labels, labels),
                (engine.costs(centers, labels), reference.costs(centers, labels)),
                *zip(tally, reference.adopt(labels, tally.anchors), strict=True),
            ]
            # Multiples of 1/4 add up without rounding.
            if not all(np.array_equal(ours.get(), theirs.get()) for ours, theirs in pairs):
                raise RuntimeError("its results differ from the portable engine's")
            centers = following
