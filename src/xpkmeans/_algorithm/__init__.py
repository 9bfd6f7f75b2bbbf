"""The rules of k-means, written once on the array API. Passes over the rows go to an engine.

restarts     a whole fit: `seeding`, `lloyd` and `refinement` for each start; start here
head_start   the default's way into a large job: `sampling`, or `two_level` with `cells`
lloyd        Lloyd's iteration, from the centre `update` and the repair of `empty` clusters
mini_batch   mini-batch k-means
assignment   labels, costs and distances for given centres
limits       the assignment step under size limits, on `transport`
scores       with `silhouette`, how good a partition is; and `choosing` k
metrics      cosine
monitor      the callback and the progress bar
footprint    the memory that all this takes

It imports only `_ops` and `_engines.base`.
"""
