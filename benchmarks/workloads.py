"""The seven workloads of the CPU benchmarks.

Photographs come with scikit-image and scikit-learn, Fashion-MNIST with Debian's
dataset-fashion-mnist (or from the folder that FASHION_MNIST names), and word embeddings from the
Hugging Face model sentence-transformers/all-MiniLM-L6-v2. Arrays are cached in the user's cache.
"""

import gzip
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.float32]

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "xpkmeans-benchmarks"


@dataclass(frozen=True)
class Workload:
    data: str
    k: int

    @property
    def name(self) -> str:
        return f"{self.data}-k{self.k}"

    @property
    def is_real(self) -> bool:
        return self.data != "noise"

    def load(self, mmap_mode: Literal["r"] | None = None) -> Rows:
        path = CACHE / f"{self.data}.npy"
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(f".{os.getpid()}.npy")
            np.save(unfinished, np.ascontiguousarray(_BUILDERS[self.data](), np.float32))
            unfinished.replace(path)
        rows: Rows = np.load(path, mmap_mode)
        return rows


def starting_centers(X: NDArray[np.generic], k: int, seed: int = 0) -> NDArray[np.generic]:
    """k random rows, all different, so that no library has to repair an empty cluster at once."""
    rows = X[np.random.default_rng(seed).permutation(len(X))[: 8 * k]]
    _, firsts = np.unique(rows, axis=0, return_index=True)
    return rows[np.sort(firsts)[:k]]


def blobs(n: int, d: int, k: int, rng: np.random.Generator) -> Rows:
    """Overlapping blobs, twice as many as clusters, so that no fit ends early."""
    means = rng.standard_normal((2 * k, d), np.float32) * np.float32(3 / d**0.5)
    return means[rng.integers(2 * k, size=n)] + rng.standard_normal((n, d), np.float32)


def _photographs() -> list[Rows]:
    from skimage import data
    from sklearn.datasets import load_sample_image

    images = [data.astronaut(), data.chelsea(), data.coffee(), load_sample_image("china.jpg")]
    return [image.astype(np.float32) / 255 for image in images]


def _pixels() -> Rows:
    return np.concatenate([image.reshape(-1, 3) for image in _photographs()])


def _patches(side: int) -> Rows:
    """100,000 grey squares from each photograph."""
    rng, patches = np.random.default_rng(0), []
    for image in _photographs():
        windows = np.lib.stride_tricks.sliding_window_view(image.mean(axis=2), (side, side))
        picks = rng.choice(windows.shape[0] * windows.shape[1], 100_000, replace=False)
        patches.append(windows[np.divmod(picks, windows.shape[1])].reshape(-1, side * side))
    return rng.permutation(np.concatenate(patches))


def _fashion() -> Rows:
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    raw = gzip.decompress((folder / "train-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 784).astype(np.float32) / 255


def _embeddings() -> Rows:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    path = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    return load_file(path)["embeddings.word_embeddings.weight"].astype(np.float32)


def _noise() -> Rows:
    return np.random.default_rng(0).standard_normal((100_000, 128), np.float32)


_BUILDERS: dict[str, Callable[[], Rows]] = {
    "pixels": _pixels,
    "patches4x4": partial(_patches, 4),
    "patches8x8": partial(_patches, 8),
    "fashion": _fashion,
    "embeddings": _embeddings,
    "noise": _noise,
}

WORKLOADS = (
    Workload("pixels", 64),
    Workload("patches4x4", 32),
    Workload("patches8x8", 256),
    Workload("fashion", 10),
    Workload("fashion", 256),
    Workload("embeddings", 1024),
    Workload("noise", 1024),
)
