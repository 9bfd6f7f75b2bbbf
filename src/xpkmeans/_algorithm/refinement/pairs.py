"""Chooses pairs of clusters that can all change at once, because no two share a cluster."""

from ..._data import Data
from ..._namespace import Array


def disjoint(data: Data, firsts: Array, seconds: Array) -> Array:
    """Which of the pairs, listed best first, share no cluster with an earlier one."""
    xp = data.xp
    clusters = xp.reshape(xp.stack((firsts, seconds), axis=1), (-1,))
    order = xp.argsort(clusters, stable=True)
    debuts = xp.take(order, xp.searchsorted(xp.take(clusters, order), clusters))
    is_debut = debuts == data.arange(clusters.shape[0])
    return is_debut[::2] & is_debut[1::2]
