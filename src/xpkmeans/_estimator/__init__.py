"""The estimators: k-means behind scikit-learn's interface."""

from .kmeans import KMeans
from .mini_batch import MiniBatchKMeans
from .seeding import kmeans_plusplus

__all__ = ["KMeans", "MiniBatchKMeans", "kmeans_plusplus"]
