"""What is printed: nothing, unless it is asked for."""

import re

import fresh
import pytest
from samples import blobs, column

import xpkmeans


def test_a_fit_is_silent(backend, capfd):
    backend.kmeans(blobs(), 4, max_iter=2)
    assert capfd.readouterr() == ("", "")


def test_progress_counts_iterations_on_standard_error(capsys):
    result = xpkmeans.kmeans(blobs(), 4, init="random", random_state=0, progress=True)
    out, err = capsys.readouterr()
    assert out == ""
    assert f"lloyd: {result.n_iter}it" in err
    assert f"distortion {result.distortion[-1]:.6g}" in err


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(RuntimeWarning, match="distinct rows") as warnings:
        xpkmeans.kmeans(column(1, 1), 2)
    assert warnings[0].filename == __file__


def test_a_warning_points_at_a_caller_whose_path_starts_like_the_packages():
    neighbour = xpkmeans.__path__[0] + "_demo.py"
    with pytest.warns(RuntimeWarning, match="distinct rows") as warnings:
        exec(compile("xpkmeans.kmeans(column(1, 1), 2)", neighbour, "exec"))
    assert warnings[0].filename == neighbour


def test_the_demo(tmp_path):
    run = fresh.python("-m", "xpkmeans", "--plot", MPLBACKEND="agg", TMPDIR=str(tmp_path))
    *iterations, summary, device, picture = run.stdout.splitlines()
    (path,) = tmp_path.glob("*/demo.png")
    assert picture.endswith(str(path))
    distortion = [float(re.fullmatch(r"iteration +\d+: distortion (.+)", s)[1]) for s in iterations]
    assert len(distortion) > 1
    assert distortion == sorted(distortion, reverse=True)
    assert summary.startswith("8 clusters")
    assert device == "device: cpu (portable engine)"


def test_the_demo_without_matplotlib():
    code = (
        "import sys, runpy; sys.modules['matplotlib'] = None; runpy._run_module_as_main('xpkmeans')"
    )
    assert fresh.python("-c", code).stdout.splitlines()[-1].startswith("device: cpu")
    assert "extra 'plot'" in fresh.python("-c", code, "--plot", check=False).stderr


def test_the_command_explains_itself():
    assert "--plot" in fresh.python("-m", "xpkmeans", "--help").stdout
    assert fresh.python("-m", "xpkmeans", "--colour", check=False).returncode == 2
