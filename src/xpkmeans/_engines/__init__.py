"""Engines hold the rows on a device and make the passes over them: arithmetic, never policy."""
