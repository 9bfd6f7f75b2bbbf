"""The estimators: k-means behind scikit-learn's interface."""

from .kmeans import KMeans
from .mini_batch import MiniBatchKMeans

__all__ = ["KMeans", "MiniBatchKMeans"]
