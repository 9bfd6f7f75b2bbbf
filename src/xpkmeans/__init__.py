"""Fast, exact k-means on the CPU and on CUDA GPUs."""

from ._algorithm.monitor import Iteration
from ._api import assign, kmeans
from ._config import show_config
from ._result import KMeansResult

__version__ = "0.1.0"
__all__ = ["Iteration", "KMeansResult", "assign", "kmeans", "show_config"]
