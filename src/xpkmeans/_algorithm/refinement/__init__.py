"""Ways out of a local minimum.

swaps   the cheap repair, from `merging` and `splitting`, which samples `members`
deep    the long search, from `shakes` and `hartigan`'s moves
line    the exact optimum for one column
pairs   changes that can be made at once
"""
