"""How many programs a launch gets."""

from . import driver
from .driver import Grid
from .tiles import Tile

_PROGRAMS_PER_MULTIPROCESSOR = 32


def covering(count: int, tile: Tile, n_problems: int = 1) -> Grid:
    """One program for each block of a problem's rows."""
    return -(-count // tile["ROWS"]), 1, n_problems


def looping(most: int, tile: Tile, n_problems: int = 1) -> Grid:
    """For a list whose length only the device knows: enough programs to fill the card."""
    full = driver.hardware().multiprocessors * _PROGRAMS_PER_MULTIPROCESSOR
    return min(covering(most, tile)[0], -(-full // n_problems)), 1, n_problems
