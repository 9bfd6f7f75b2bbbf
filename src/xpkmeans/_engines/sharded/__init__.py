"""Rows in shards, each on an engine of its own: the chunks of a file, or of a Dask array.

Every pass is a task that runs on each shard. Per-row values stay with their shards, and only
centres, exact sums and a few rows travel. All shards sum about the same anchors, on the same grid.

engine    `Data` and `Engine` in terms of such tasks; start here
shard     one run of rows, and `Shards`, which runs a task on each
stream    chunks that one process reads in turn, unless no label in them can change
cluster   Dask's chunks
"""
