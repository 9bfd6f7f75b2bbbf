"""The bounds from principal directions change no label, and hold for the passes that follow."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from samples import near_ties

import xpkmeans
from xpkmeans._engines.cpu import labeller, tuning
from xpkmeans._runtime.simd.primitive import MULTIPLIES_PAIRS

pytestmark = pytest.mark.needs("cpu")


@pytest.fixture(params=tuning.SKETCH_WIDTHS)
def sketched(request, monkeypatch):
    """Any steep data gets sketches of that width. Lists the passes that did."""
    passes, make = [], labeller.new_sketches
    monkeypatch.setattr(tuning, "may_sketch", lambda *shape: True)
    monkeypatch.setattr(tuning, "should_filter", lambda *shape: True)
    monkeypatch.setattr(tuning, "sketched_work", lambda d, k, width, share: width != request.param)
    monkeypatch.setattr(labeller, "new_sketches", lambda *a: passes.append(1) or make(*a))
    return passes


def steep(n, d, rng, power=1.0):
    turn = np.linalg.qr(rng.normal(size=(d, d)))[0]
    return rng.normal(size=(n, d)) * np.arange(1.0, d + 1) ** -power @ turn + 5


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
@pytest.mark.parametrize(("d", "k", "power"), [(193, 301, 1), (200, 130, 4), (256, 64, 0.8)])
def test_labels_are_exact(sketched, rng, dtype, d, k, power):
    X = steep(1500 + k, d, rng, power) * 20
    centers = X[:k].astype(dtype)
    X = np.concatenate((X, near_ties(oracle.wide(centers), 500, rng))).astype(dtype)
    X[40] = 255  # out of the integers' range
    labels, costs = xpkmeans.assign(X, centers, device="cpu")
    oracle.assert_nearest(X, centers, labels)
    assert_array_equal(costs, xpkmeans.assign(X, centers, engine="portable")[1])
    assert bool(sketched) == MULTIPLIES_PAIRS


@pytest.mark.parametrize("n_groups", [1, 3, 100])
def test_later_passes_go_on_from_its_bounds(sketched, monkeypatch, rng, n_groups):
    X, choose = steep(3000, 200, rng).astype("float32"), tuning.choose_layout
    size = tuning.PANEL * -(-320 // tuning.PANEL // n_groups)
    monkeypatch.setattr(tuning, "choose_layout", lambda *a: choose(*a)._replace(group_size=size))
    start = xpkmeans.kmeans(X, 300, init=X[:300], max_iter=3, engine="portable").centers
    options = {"init": start, "max_iter": 5, "device": "cpu"}
    expected = xpkmeans.kmeans(X, 300, engine="portable", **options)
    oracle.assert_same_bits(xpkmeans.kmeans(X, 300, **options), expected)
    assert bool(sketched) == MULTIPLIES_PAIRS


def test_noise_gets_none(sketched, rng):
    X = rng.normal(size=(3000, 400)).astype("float32")
    oracle.assert_nearest(X[:200], X[-600:], xpkmeans.assign(X, X[-600:], device="cpu")[0][:200])
    assert not sketched
