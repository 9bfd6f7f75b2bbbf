"""The engine for any array API namespace."""

from .engine import PortableEngine

__all__ = ["PortableEngine"]
