"""The demo: eight clusters in four blobs."""

import numpy as np

from . import Iteration, kmeans


def main() -> None:
    corners = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 150, axis=0)
    X = np.random.default_rng().normal(corners, 0.2)

    def show(step: Iteration) -> None:
        print(f"iteration {step.iteration + 1:3}: distortion {step.distortion:.6f}")

    result = kmeans(X, 8, init="nearest-mean", max_iter=100, tol=0, callback=show)
    print(f"8 clusters of {result.counts.tolist()} rows, inertia {result.inertia:.6f}")
    print(f"device: {result.device} ({result.engine} engine)")


if __name__ == "__main__":
    main()
