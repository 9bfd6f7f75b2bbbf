"""The rules of k-means, written once on the array API. Passes over the rows go to an engine."""
