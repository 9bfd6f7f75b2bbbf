"""Inputs for the GPU benchmark, made on the GPU from a seed."""

import functools

import cupy
import skimage.data

SHAPES = [
    (10_000_000, 3, 64),
    (10_000_000, 16, 16),
    (1_000_000, 64, 64),
    (8_192, 128, 1024),
    (1_000_000, 128, 1024),
    (1_000_000, 128, 4096),
    (524_288, 256, 4096),
    (1_000_000, 768, 1024),
]
BATCH = (96, 20_000, 8, 256)
# d: (height, width, channels) of a patch
_PATCHES = {
    3: (1, 1, 3),
    8: (2, 4, 1),
    16: (4, 4, 1),
    64: (8, 8, 1),
    128: (8, 16, 1),
    256: (16, 16, 1),
    768: (16, 16, 3),
}


def photos(n, d, k, rng):
    """Pixels or patches of four photos, at random sub-pixel places, so that rows do not repeat."""
    height, width, channels = _PATCHES[d]
    parts = []
    for image in _images():
        image = image if channels == 3 else image.mean(axis=2, keepdims=True)
        count = -(-n // len(_images()))
        y = rng.random((count, 1, 1), dtype=cupy.float32) * (image.shape[0] - height - 1)
        x = rng.random((count, 1, 1), dtype=cupy.float32) * (image.shape[1] - width - 1)
        top = y.astype(cupy.int32) + cupy.arange(height, dtype=cupy.int32)[:, None]
        left = x.astype(cupy.int32) + cupy.arange(width, dtype=cupy.int32)
        down, right = (y % 1)[..., None], (x % 1)[..., None]
        upper = image[top, left] * (1 - right) + image[top, left + 1] * right
        lower = image[top + 1, left] * (1 - right) + image[top + 1, left + 1] * right
        parts.append((upper * (1 - down) + lower * down).reshape(count, d))
    return cupy.concatenate(parts)[:n]


def blobs(n, d, k, rng):
    """k unit Gaussians whose means lie at most about 8 apart, so that they overlap at any d."""
    means = rng.standard_normal((k, d), dtype=cupy.float32) * min(1, (32 / d) ** 0.5)
    return means[rng.integers(0, k, n)] + noise(n, d, k, rng)


def noise(n, d, k, rng):
    return rng.standard_normal((n, d), dtype=cupy.float32)


KINDS = {"photos": photos, "blobs": blobs, "noise": noise}


def problem(kind, shape, dtype):
    """Rows, and k of them to start from."""
    n, d, k = shape
    X = KINDS[kind](n, d, k, cupy.random.default_rng(0)).astype(dtype)
    return X, X[:: n // k][:k].copy()


def batch(kind, dtype):
    """The same for each problem of a batch."""
    b, n, d, k = BATCH
    X = KINDS[kind](b * n, d, k, cupy.random.default_rng(0)).astype(dtype).reshape(b, n, d)
    return X, X[:, :: n // k][:, :k].copy()


@functools.cache
def _images():
    names = ("astronaut", "coffee", "chelsea", "rocket")
    return [cupy.asarray(getattr(skimage.data, name)(), dtype=cupy.float32) / 255 for name in names]
