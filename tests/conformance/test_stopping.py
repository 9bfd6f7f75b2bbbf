"""`max_iter`, `tol` and `callback`."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

from xpkmeans._ops.namespace import to_host

X = blobs()
INIT = X[:6]
DISTORTION = oracle.lloyd(X, INIT)[2]


def test_max_iter_ends_a_fit_unconverged(backend):
    result = backend.kmeans(X, 6, init=INIT, max_iter=3, tol=0)
    assert (result.n_iter, result.converged) == (3, False)
    assert_allclose(result.centers, oracle.lloyd(X, INIT, max_iter=3)[0], atol=1e-13)


@pytest.mark.parametrize("tol", [0.5, 0.02])
def test_tol_stops_at_the_first_small_fall(backend, tol):
    falls = -np.diff(DISTORTION) / DISTORTION[:-1]
    result = backend.kmeans(X, 6, init=INIT, tol=tol)
    assert result.n_iter == np.argmax(falls < tol) + 2 < len(DISTORTION)
    assert result.converged


def test_the_iteration_that_changes_no_label_counts(backend):
    result = backend.kmeans(X, 6, init=INIT, tol=0)
    assert (result.n_iter, result.converged) == (len(DISTORTION), True)
    assert result.distortion[-1] == result.distortion[-2]


def test_a_distortion_of_zero_ends_the_fit(backend):
    result = backend.kmeans(np.eye(3), 3, init=np.eye(3), tol=0)
    assert result.distortion.tolist() == [0, 0]


def test_the_callback_sees_every_iteration(backend):
    steps = []
    result = backend.kmeans(X, 6, init=INIT, max_iter=4, tol=0, callback=steps.append)
    assert [(s.phase, s.start, s.iteration) for s in steps] == [("lloyd", 0, i) for i in range(4)]
    assert [step.distortion for step in steps] == result.distortion.tolist()
    for step in steps:
        centers, _, _ = oracle.lloyd(X, INIT, max_iter=step.iteration + 1)
        assert_allclose(to_host(step.centers), centers, atol=1e-13)


def test_the_callback_sees_the_callers_units(backend):
    steps = []
    result = backend.kmeans(X * 1e-150, 6, init="random", max_iter=1, callback=steps.append)
    assert_array_equal(to_host(steps[0].centers), result.centers)
    assert steps[0].distortion == result.distortion[0]


def test_true_ends_the_fit_with_the_best_result_so_far(backend):
    steps = []

    def stop_in_the_second_start(step):
        steps.append(step)
        return step.start == 1

    result = backend.kmeans(X, 6, init="random", n_init=9, callback=stop_in_the_second_start)
    assert (steps[-1].start, steps[-1].iteration) == (1, 0)
    oracle.assert_same_bits(result, backend.kmeans(X, 6, init="random"))


def test_a_callback_cannot_disturb_the_fit(backend):
    def meddle(step):
        step.centers[...] = 0
        return ["truthy, but not True"]

    result = backend.kmeans(X, 6, init=INIT, max_iter=3, callback=meddle)
    oracle.assert_same_bits(result, backend.kmeans(X, 6, init=INIT, max_iter=3))


def test_a_fit_works_after_an_interrupted_one(backend):
    def interrupt(step):
        if step.iteration == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        backend.kmeans(X, 6, init=INIT, callback=interrupt)
    assert_allclose(backend.kmeans(X, 6, init=INIT, max_iter=3).distortion, DISTORTION[:3])


@pytest.mark.parametrize("seed", range(12))
def test_at_tol_0_rounding_does_not_end_a_run_while_weightless_rows_move(backend, seed):
    """The second iteration changes nothing that the distortion could show."""
    X = blobs(40, 7, 2, spread=0.01, seed=seed)
    start = X[:2] + (X[1] - X[0]) * 0.3
    X[-1], weights = 0.35 * X[0] + 0.65 * X[1], np.r_[np.linspace(1, 2, 39), 0]
    result = backend.kmeans(X, 2, init=start, sample_weight=weights, tol=0)
    assert (result.n_iter, result.converged) == (3, True)
