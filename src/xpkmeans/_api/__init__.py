"""The public calls: each checks its arguments, opens a dataset, runs the algorithm and hands back."""
