"""Decides for the loader whether host jobs run on the kernels, so that timing cannot."""

from unittest import mock

from xpkmeans._kernels.loader import loader
from xpkmeans._kernels.variants import DENSE, SPARSE


def ready():
    """They count as loaded, so each is compiled where it is first called. A `mock.patch`."""
    return mock.patch.object(loader, "loaded", {*DENSE, *SPARSE})


def never_ready():
    return mock.patch.multiple(loader, loaded=set(), problem="a test has turned them off")
