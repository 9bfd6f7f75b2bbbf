"""Pictures of clusterings. Each draws on `ax`, or on a new figure, and returns the axes."""

from ._clusters import clusters
from ._curves import choice, distortion, elbow
from ._live import Live
from ._silhouette import silhouette

__all__ = ["Live", "choice", "clusters", "distortion", "elbow", "silhouette"]
