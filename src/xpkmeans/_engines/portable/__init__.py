"""The engines for any array API namespace. They need no compiler.

A pass scores blocks of rows against all centres by one matrix product. Rows whose two best scores
are within the product's rounding bound are rechecked by direct differences. On the host,
Hamerly's bounds skip rows. The sums change only by the rows that moved.

engine       the protocol; start here
filter       nearest centres
bounds       the rows that need no search
accumulator  the exact sums
tiny         the same for tiny jobs on the host, in the fewest NumPy calls
"""

from .engine import PortableEngine
from .tiny import TinyEngine

__all__ = ["PortableEngine", "TinyEngine"]
