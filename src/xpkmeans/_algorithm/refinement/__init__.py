"""Ways out of a local minimum. Each proposes centres to a `search`, which keeps the best.

breathing   the default: add the centres that `splitting` and `misfits` propose, then `merging`
deep        `refine=True`: random breaths and swaps, and `hartigan`'s moves
line        the exact optimum for one column
"""
