"""Every data set and generator of the benchmarks.

Photographs come with scikit-image and scikit-learn, Fashion-MNIST with Debian's
dataset-fashion-mnist (or from the folder that FASHION_MNIST names), and word embeddings from two
models of sentence-transformers on Hugging Face. Arrays are cached in the user's cache.
Large libraries are imported where they are used, so that they count in no figure for memory.
"""

import gzip
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator, default_rng

from .harness import Array, Run, check

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "xpkmeans-benchmarks"


class Workload(NamedTuple):
    data: str
    k: int

    @property
    def name(self) -> str:
        return f"{self.data}-k{self.k}"


WORKLOADS = (
    Workload("pixels", 64),
    Workload("patches4x4", 32),
    Workload("patches8x8", 256),
    Workload("fashion", 10),
    Workload("fashion", 256),
    Workload("embeddings", 1024),
    Workload("noise", 1024),
)
REAL_WORKLOADS = WORKLOADS[:-1]


def selected(run: Run, among: Iterable[Workload] = WORKLOADS) -> Iterator[tuple[str, Array, int]]:
    """The data's name, the rows and k of each workload that --workload and --quick leave."""
    names = run.options.workload
    chosen = [workload for workload in among if not names or workload.name in names]
    check(bool(chosen), f"it has none of the workloads {names}")
    for data, k in chosen:
        n, _, k = run.shape(*(X := load(data)).shape, k)
        yield data, X[:n], k


def load(data: str, mmap_mode: Any = None) -> Array:
    """The float32 rows of a workload."""
    return np.load(cached(data, lambda path: np.save(path, _build(data))), mmap_mode)


def cached(name: str, write: Callable[[Path], object]) -> Path:
    """The path of an array in the cache. `write` makes the file if it is not there yet."""
    path = CACHE / f"{name}.npy"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}.npy")
        try:
            write(unfinished)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
    return path


def _build(data: str) -> Array:
    builders = {
        "pixels": lambda: np.concatenate([image.reshape(-1, 3) for image in _photographs()]),
        "patches4x4": partial(_patches, 4),
        "patches8x8": partial(_patches, 8),
        "fashion": _fashion,
        "patches11x11": partial(_patches, 11, 175_000),
        "embeddings": partial(_embeddings, "all-MiniLM-L6-v2"),
        "multilingual": partial(_embeddings, "paraphrase-multilingual-MiniLM-L12-v2"),
        "noise": partial(noise, 100_000, 128, default_rng(0)),
    }
    return np.ascontiguousarray(builders[data](), np.float32)


def _photographs() -> list[Array]:
    from skimage import data
    from sklearn.datasets import load_sample_image

    images = [data.astronaut(), data.chelsea(), data.coffee(), load_sample_image("china.jpg")]
    return [image.astype(np.float32) / 255 for image in images]


def _patches(side: int, most: int = 100_000) -> Array:
    """Up to `most` different grey squares from each photograph."""
    rng, patches = default_rng(0), []
    for image in _photographs():
        windows = np.lib.stride_tricks.sliding_window_view(image.mean(axis=2), (side, side))
        count = windows.shape[0] * windows.shape[1]
        picks = rng.choice(count, min(most, count), replace=False)
        patches.append(windows[np.divmod(picks, windows.shape[1])].reshape(-1, side * side))
    return rng.permutation(np.concatenate(patches))


def _fashion() -> Array:
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    raw = gzip.decompress((folder / "train-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 784).astype(np.float32) / 255


def _embeddings(model: str) -> Array:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    path = hf_hub_download(f"sentence-transformers/{model}", "model.safetensors")
    return load_file(path)["embeddings.word_embeddings.weight"]


def subvectors() -> Array:
    """Product quantisation: the 48 slices of 8 columns, of each of two sets of word embeddings."""
    words = load("embeddings")
    halves = np.concatenate((words[:20_000], words[-20_000:]), axis=1)
    return np.ascontiguousarray(halves.reshape(20_000, 96, 8).swapaxes(0, 1))


def published(run: Run, file: str) -> Path:
    """The path of a file in the folder of published sets."""
    check(run.options.data is not None, "it needs --data FOLDER; see docs/benchmarks.md")
    return run.options.data / file


def published_rows(run: Run, name: str, key: str = "X") -> Array:
    with np.load(published(run, f"{name}.npz")) as arrays:
        return np.asarray(arrays[key], np.float64)


def starting_centers(X: Array, k: int, seed: int = 0) -> Array:
    """k random rows, all different, so that no library has to repair an empty cluster at once."""
    rows = X[default_rng(seed).permutation(len(X))[: 8 * k]]
    _, firsts = np.unique(rows, axis=0, return_index=True)
    return rows[np.sort(firsts)[:k]]


# Generated dense rows. CuPy's generators serve `noise` as well as NumPy's.


def noise(n: int, d: int, rng: Generator) -> Array:
    return rng.standard_normal((n, d), dtype=np.float32)


def _scattered_about(means: Array, n: int, rng: Generator) -> Array:
    return means[rng.integers(0, len(means), n)] + noise(n, means.shape[1], rng)


def blobs(n: int, d: int, k: int, rng: Generator) -> Array:
    """Overlapping blobs, twice as many as clusters, so that no fit ends early."""
    return _scattered_about(noise(2 * k, d, rng) * np.float32(3 / d**0.5), n, rng)


def fixed_blobs(n: int, d: int, rng: Generator) -> Array:
    """Rows of the same 1,000 blobs at every call, for data that is made in pieces."""
    return _scattered_about(noise(1000, d, default_rng(0)), n, rng)


def tapered_blobs(n: int, d: int, rng: Generator) -> Array:
    """`fixed_blobs` whose columns fall off in spread, as those of embeddings do."""
    return fixed_blobs(n, d, rng) * (1 + np.arange(d, dtype=np.float32)) ** -0.5


# A cluster's spread in each column, against 1 for the means, at which it is only just stable.
_HARD_SPREADS = {32: 0.8, 64: 0.9, 128: 1.1, 384: 1.6, 768: 2.0, 1536: 2.4}
MIXTURE_COLUMNS = 2, 3, 8, 16, *_HARD_SPREADS


def mixture(d: int, sizes: Array, rng: Generator, is_round: bool = True) -> tuple[Array, Array]:
    """Gaussian clusters of those sizes, and their means. In few columns the means keep apart."""
    k = len(sizes)
    if d in _HARD_SPREADS:
        means, spread = noise(k, d, rng), _HARD_SPREADS[d] * rng.uniform(0.5, 1)
    else:
        means, pool = np.empty((k, d), np.float32), noise(20 * k, d, rng)
        gaps = np.full(len(pool), np.inf)
        for mean in means:
            mean[:] = pool[np.argsort(gaps)[16 * k]]
            gaps = np.minimum(gaps, ((pool - mean) ** 2).sum(axis=1))
        least = np.partition(((means[:, None] - means) ** 2).sum(axis=2), 1)[:, 1].min()
        spread = least**0.5 / rng.uniform(7, 12)
    labels = rng.permutation(np.repeat(np.arange(k), sizes))
    spreads = np.float32(spread * (np.ones((k, 1)) if is_round else rng.uniform(0.4, 1.4, (k, d))))
    return means[labels] + noise(len(labels), d, rng) * spreads[labels], means


def dithered_pixels(n: int, rng: Generator) -> Array:
    """The photographs' pixels again and again, each moved by less than one level."""
    return np.resize(load("pixels"), (n, 3)) + rng.random((n, 3), np.float32) / 255


# Generated sparse rows, of up to m values each.


def _from_columns(values: Array, columns: Array, d: int) -> Array:
    from scipy.sparse import csr_matrix

    n, m = columns.shape
    X = csr_matrix((values.ravel(), columns.ravel(), np.arange(0, n * m + 1, m)), (n, d))
    X.sum_duplicates()
    return X


def uniform(n: int, d: int, m: int) -> Array:
    """No clusters at all."""
    rng = default_rng(0)
    return _from_columns(rng.random((n, m), np.float32), rng.integers(d, size=(n, m)), d)


def topics(n: int, d: int, m: int) -> Array:
    """TF-IDF of m words by Zipf's law, of which 30% follow the order of one of 100 topics."""
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = default_rng(0)
    ranks = (d ** rng.random((n, m))).astype(np.int64) - 1
    shifts = rng.integers(d, size=100)[rng.integers(100, size=(n, 1))]
    words = (ranks + shifts * (rng.random((n, m)) < 0.3)) % d
    return TfidfTransformer().fit_transform(_from_columns(np.ones((n, m), np.float32), words, d))


def titles(n: int, d: int, m: int) -> Array:
    """Unit rows of a few rare words. Most share none with any seed, so all their distances tie."""
    from sklearn.preprocessing import normalize

    return normalize(uniform(n, d, m).astype(np.float64))


def half_empty(n: int, d: int, m: int) -> Array:
    from scipy.sparse import diags

    return diags(np.arange(n, dtype=np.float32) % 2) @ topics(n, d, m)


def one_hot(n: int, d: int, m: int) -> Array:
    """m categorical columns, so that many distances tie."""
    levels = ((d // m) ** default_rng(0).random((n, m))).astype(np.int64) - 1
    return _from_columns(np.ones((n, m), np.float32), levels + np.arange(m) * (d // m), d)


def with_year(n: int, d: int, m: int) -> Array:
    """One full column far from 0."""
    from scipy.sparse import hstack

    years = default_rng(0).normal(2000, 0.1, (n, 1)).astype(np.float32)
    return hstack((topics(n, d - 1, m), years), "csr")


# Rows that are made on the GPU.

GPU_KINDS = ("photos", "blobs", "noise")
# The height and width of a patch of d values, where it is not 16 x 16. The rest of d is colour.
_GPU_PATCHES = {3: (1, 1), 8: (2, 4), 16: (4, 4), 64: (8, 8), 128: (8, 16)}


def gpu_rows(kind: str, n: int, d: int, k: int) -> Array:
    import cupy

    rng = cupy.random.default_rng(0)
    if kind == "blobs":  # the means lie at most about 8 apart, so that the blobs overlap at any d
        return _scattered_about(noise(k, d, rng) * min(1, (32 / d) ** 0.5), n, rng)
    return _gpu_patches(n, d, rng) if kind == "photos" else noise(n, d, rng)


def _gpu_patches(n: int, d: int, rng: Generator) -> Array:
    """Pixels or patches of four photos, at random sub-pixel places, so that rows do not repeat."""
    import cupy
    from skimage import data

    (height, width), count, parts = _GPU_PATCHES.get(d, (16, 16)), -(-n // 4), []
    for photo in (data.astronaut, data.coffee, data.chelsea, data.rocket):
        image = cupy.asarray(photo(), dtype=cupy.float32) / 255
        image = image if d > height * width else image.mean(axis=2, keepdims=True)
        y = rng.random((count, 1, 1), dtype=cupy.float32) * (image.shape[0] - height - 1)
        x = rng.random((count, 1, 1), dtype=cupy.float32) * (image.shape[1] - width - 1)
        top = y.astype(cupy.int32) + cupy.arange(height, dtype=cupy.int32)[:, None]
        left = x.astype(cupy.int32) + cupy.arange(width, dtype=cupy.int32)
        down, right = (y % 1)[..., None], (x % 1)[..., None]
        upper = image[top, left] * (1 - right) + image[top, left + 1] * right
        lower = image[top + 1, left] * (1 - right) + image[top + 1, left + 1] * right
        parts.append((upper * (1 - down) + lower * down).reshape(count, d))
    return cupy.concatenate(parts)[:n]
