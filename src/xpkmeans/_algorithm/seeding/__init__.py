"""Starting centres.

methods              those that `init` names
plus_plus            greedy k-means++, in stages: `pools` are drawn, and `greedy` picks within them
parallel, thinning   oversample, and then thin out
"""

from .methods import RANDOM_SEEDINGS, SEEDINGS

__all__ = ["RANDOM_SEEDINGS", "SEEDINGS"]
