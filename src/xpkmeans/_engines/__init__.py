"""Engines hold the rows on a device and make the passes over them: arithmetic, never policy.

`base` is all that the algorithm knows of them. `_input.placement` chooses one for each call.
"""
