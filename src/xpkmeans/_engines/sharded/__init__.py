"""Rows in shards, each on an engine of its own, whose tallies add up.

shard            one run of rows, and `Shards`, which runs a task on each
stream, cluster  the two kinds: chunks read in turn, and Dask's chunks
data, engine     `Data` and `Engine` in terms of such tasks
anchoring        tallies about common points
skipping         spares reads of the chunks whose labels cannot change
"""
