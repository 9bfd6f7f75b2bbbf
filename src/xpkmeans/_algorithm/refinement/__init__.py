"""Ways out of a local minimum. Each proposes centres to a `search`, which keeps the best.

swaps   the default: a centre that `merging` frees goes where `splitting` pays
deep    `refine=True`: breathing k-means, random swaps, and `hartigan`'s moves
line    the exact optimum for one column
"""
