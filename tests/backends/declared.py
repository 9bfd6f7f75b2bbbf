"""What XPKMEANS_TEST_BACKENDS declares to be under test. Whatever it names must be there."""

import functools
import importlib.util
import os

VARIABLE = "XPKMEANS_TEST_BACKENDS"
DEFAULT = "cpu,numpy,strict,cupy-standin"
PACKAGES = {
    "cpu": ["numba"],
    "numpy": [],
    "strict": ["array_api_strict"],
    "cupy-standin": [],
    "cuda-interpreted": ["triton"],
    "cupy": ["cupy"],
    "cuda": ["cupy", "triton"],
    "torch": ["torch"],
    "jax": ["jax"],
    "triton": ["triton"],
    "cupy-wheel": ["cupy"],
}


def declared():
    return {name.strip() for name in (os.environ.get(VARIABLE) or DEFAULT).split(",")}


@functools.cache
def missing_packages(name):
    return [package for package in PACKAGES[name] if importlib.util.find_spec(package) is None]
