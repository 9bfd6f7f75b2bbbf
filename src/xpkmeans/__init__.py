"""Fast, exact k-means on the CPU and on CUDA GPUs."""

import importlib
from typing import TYPE_CHECKING, Any

from ._algorithm.monitor import Iteration
from ._api.assign import assign
from ._api.batched import kmeans_batched
from ._api.choose import Choice, choose_k
from ._api.config import precompile, show_config
from ._api.evaluate import Report, evaluate
from ._api.kmeans import kmeans
from ._api.result import BatchedKMeansResult, KMeansResult

if TYPE_CHECKING:
    from . import plot as plot
    from ._estimator import KMeans as KMeans
    from ._estimator import MiniBatchKMeans as MiniBatchKMeans
    from ._estimator import kmeans_plusplus as kmeans_plusplus

__version__ = "0.5.0"
# The estimators and `plot` need extras, so `import *` leaves them out.
__all__ = [
    "BatchedKMeansResult",
    "Choice",
    "Iteration",
    "KMeansResult",
    "Report",
    "assign",
    "choose_k",
    "evaluate",
    "kmeans",
    "kmeans_batched",
    "precompile",
    "show_config",
]


def __getattr__(name: str) -> Any:
    """Names whose libraries are optional and slow to import."""
    try:
        if name in ("KMeans", "MiniBatchKMeans", "kmeans_plusplus"):
            return getattr(importlib.import_module("._estimator", __name__), name)
        if name == "plot":
            return importlib.import_module(".plot", __name__)
    except ModuleNotFoundError as error:
        extra = "plot" if name == "plot" else "sklearn"
        error.add_note(f"xpkmeans.{name} needs it: install xpkmeans with the extra '{extra}'")
        raise
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
