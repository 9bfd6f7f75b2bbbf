"""Pictures of clusterings. Each draws on `ax`, or on a new figure, and returns the axes."""

from ._curves import distortion, elbow
from ._views import Live, clusters

__all__ = ["Live", "clusters", "distortion", "elbow"]
