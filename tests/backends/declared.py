"""What XPKMEANS_TEST_BACKENDS declares to be under test. Whatever it names must be there."""

import functools
import importlib.util
import os

VARIABLE = "XPKMEANS_TEST_BACKENDS"
DEFAULT = {"cpu", "numpy", "tiny", "streamed", "strict", "cupy-standin"}
PACKAGES = {
    "cpu": ["numba"],
    "numpy": [],
    "tiny": [],
    "streamed": ["numba"],
    "dask": ["dask", "numba"],
    "strict": ["array_api_strict"],
    "cupy-standin": [],
    "cuda-interpreted": ["triton"],
    "cupy": ["cupy"],
    "cuda": ["cupy", "triton"],
    "torch": ["torch"],
    "jax": ["jax"],
    "triton": ["triton"],
    "cupy-wheel": ["cupy"],
    "cupy-driverless": ["cupy"],
}


def declared():
    return set(os.environ.get(VARIABLE, "").replace(",", " ").split()) or DEFAULT


@functools.cache
def missing_packages(name):
    return [package for package in PACKAGES[name] if importlib.util.find_spec(package) is None]
