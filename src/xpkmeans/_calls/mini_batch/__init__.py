"""`MiniBatchKMeans.fit` and `partial_fit`, from checked arguments to the caller's arrays."""
