"""Runs each test on the declared backends. A test is deselected or it runs: none is skipped."""

import sys

import numpy as np
import pytest

from xpkmeans._input import gpu

pytest.register_assert_rewrite("backends", "fresh", "oracle")

import kernels  # noqa: E402
from backends import BACKENDS, cupy_standin  # noqa: E402
from backends.declared import DEFAULT, PACKAGES, VARIABLE, declared, missing_packages  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", f"needs(*names): runs if {VARIABLE} declares them all")
    config.addinivalue_line("markers", "only(*names): `backend` takes these backends only")
    config.addinivalue_line("markers", "large: too large for a backend that is slow to call")
    config.addinivalue_line("markers", "engine: calls an engine with per-row arrays")
    config.addinivalue_line("markers", "batches: passes X with a leading axis")
    config.addinivalue_line("markers", "slow: left out of ci/test.sh, and run by .ci/run")
    config.addinivalue_line("markers", "heavy: set on each test that does not run by default")
    config.addinivalue_line("markers", "gpu: set on each test of a real or an interpreted GPU")
    if unknown := declared() - PACKAGES.keys():
        raise pytest.UsageError(f"{VARIABLE} names {sorted(unknown)}; it takes {list(PACKAGES)}")
    if "cupy-driverless" in declared():
        from backends import witness

        witness.install()


def pytest_report_header():
    return f"{VARIABLE}: {','.join(sorted(declared()))}"


@pytest.hookimpl(tryfirst=True)  # before -m looks at the marks
def pytest_collection_modifyitems(config, items):
    for item in items:
        if not _needs(item) <= DEFAULT:
            item.add_marker("heavy")
        if _needs(item) & {"cupy", "cuda", "cuda-interpreted"}:
            item.add_marker("gpu")
    config.hook.pytest_deselected(items=[item for item in items if not _applies(item)])
    items[:] = filter(_applies, items)


def pytest_runtest_setup(item):
    for name in _needs(item):
        if missing := missing_packages(name):
            pytest.fail(f"{VARIABLE} declares {name}, which needs {missing}", pytrace=False)


def _names(item, marker):
    names = {name for mark in item.iter_markers(marker) for name in mark.args}
    if unknown := names - PACKAGES.keys():
        raise pytest.UsageError(f"{item.nodeid} is marked with the unknown {sorted(unknown)}")
    return names


def _parameter(item, name):
    return item.callspec.params.get(name) if hasattr(item, "callspec") else None


def _needs(item):
    return _names(item, "needs") | ({_parameter(item, "backend")} & BACKENDS.keys())


def _applies(item):
    name = _parameter(item, "backend")
    return _needs(item) <= declared() and (
        name not in BACKENDS
        or (
            name in (_names(item, "only") or BACKENDS)
            and _parameter(item, "dtype") not in BACKENDS[name].lacks
            and not any(map(item.get_closest_marker, BACKENDS[name].spared))
        )
    )


@pytest.fixture(params=BACKENDS)
def backend(request):
    backend = BACKENDS[request.param]()
    with backend.active():
        yield backend


@pytest.fixture
def machine():
    """The stand-in's machine, with two GPUs. `import cupy` gives the stand-in meanwhile."""
    with cupy_standin.installed() as machine:
        yield machine


@pytest.fixture
def no_cupy(monkeypatch, tmp_path):
    """`import cupy` fails as if it were not installed, here and in child processes."""
    (tmp_path / "cupy.py").write_text("raise ModuleNotFoundError(name='cupy')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.setattr(gpu, "findings", gpu.Findings())


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _default_placement(monkeypatch):
    monkeypatch.delenv("XPKMEANS_DEVICE", raising=False)
    monkeypatch.setattr(gpu.findings, "core_seconds", 0.0)
    monkeypatch.setattr(gpu.findings, "seconds_to_save", 0.0)
    with kernels.ready():
        yield
