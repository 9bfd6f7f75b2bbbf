"""Each public call, from its checked arguments through the algorithm to the caller's result."""
