"""How many programs a launch gets."""

from . import driver
from .tiles import Tile

_PROGRAMS_PER_MULTIPROCESSOR = 32


def covering(count: int, tile: Tile) -> tuple[int]:
    """One program for each block of rows."""
    return (-(-count // tile["ROWS"]),)


def looping(most: int, tile: Tile) -> tuple[int]:
    """For a list whose length only the device knows: enough programs to fill the card."""
    full = driver.hardware().multiprocessors * _PROGRAMS_PER_MULTIPROCESSOR
    return (min(covering(most, tile)[0], full),)
