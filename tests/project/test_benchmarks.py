"""The harness of `python -m benchmarks`. A simulated clock stands in for all timing."""

import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import __main__ as cli
from benchmarks import harness, private

PAGE = "before\n<!-- example -->\nold\n<!-- /example -->\nafter\n"
TABLE = "| case | ratio |\n| --- | --- |\n| small | 1.5 |\n"


@pytest.fixture
def clock(monkeypatch):
    """Time passes for the harness only by `clock.sleep`."""
    steps = []
    clock = SimpleNamespace(sleep=steps.append, perf_counter=lambda: sum(steps))
    monkeypatch.setattr(harness, "time", clock)
    return clock


@pytest.fixture
def page(tmp_path):
    (tmp_path / "page.md").write_text(PAGE)
    return tmp_path / "page.md"


@pytest.fixture
def command(monkeypatch, page):
    """`command(judge, *options)` is the exit status of a benchmark that ends with `judge(run)`."""
    monkeypatch.setattr(cli, "PAGE", page)
    monkeypatch.setattr(cli, "GROUPS", {"examples": {"example": "an example"}})
    monkeypatch.setattr(cli, "in_new_process", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(cli, "unpin_blas", lambda: None)

    def command(judge, *options):
        def example(run):
            yield "case", "ratio"
            yield "small", 1.5
            yield "A sentence."
            judge(run)

        monkeypatch.setitem(sys.modules, "benchmarks.examples", SimpleNamespace(example=example))
        return cli.main(["example", *options])

    return command


def meets(run):
    run.at_least("speed", 2, 2)
    run.at_most("memory", 5, 5, " MB")


def misses(run):
    run.at_least("speed", 1.5, 2)
    run.at_most("memory", 6, 5, " MB")


@pytest.mark.parametrize(
    ("options", "limits", "times"),
    [
        ([], {}, [4]),
        ([], {"budget": 6}, [4, 1, 2]),
        ([], {"budget": 1, "runs": 2}, [4, 1]),
        (["--quick"], {"budget": 6}, [4]),
    ],
)
def test_the_timer_makes_its_runs_and_uses_its_budget(clock, options, limits, times):
    durations = iter([4, 1, 2, 8])

    def call():
        clock.sleep(seconds := next(durations))
        return seconds

    timing = harness.Run(cli.parse(options), None).time(call, rest=16, **limits)
    assert (timing.times, timing.best, timing.outcome) == (times, min(times), times[-1])


def test_seeds_are_timed_by_their_mean(clock):
    run = harness.Run(cli.parse([]), None)
    seconds, outcomes = run.time_seeds(lambda seed: clock.sleep(seed**2) or seed, 4)
    assert (seconds, outcomes) == (pytest.approx(3.5), [0, 1, 2, 3])


def test_a_benchmark_rewrites_its_own_section_with_hardware_and_versions(command, page):
    assert command(meets) == 0
    head, footer, tail = re.split(r"(.* cores, vectors of .*)\n", page.read_text())
    assert head == f"before\n<!-- example -->\n{TABLE}\nA sentence.\n\n"
    assert f"numpy {np.__version__}" in footer
    assert tail == "<!-- /example -->\nafter\n"


def test_a_missed_target_fails_and_is_named(command, page, capsys):
    assert command(misses) == 1
    assert capsys.readouterr().err.splitlines() == [
        "example missed a target: speed, at least 2x; measured 1.5x",
        "example missed a target: memory, at most 5 MB; measured 6 MB",
    ]
    assert "**Missed target:** speed, at least 2x." in page.read_text()


@pytest.mark.parametrize(
    ("option", "status"), [("--quick", 0), ("--print", 1), ("--workload=pixels-k64", 1)]
)
def test_some_options_only_print(command, page, capsys, option, status):
    assert command(misses, option) == status
    assert TABLE in capsys.readouterr().out
    assert page.read_text() == PAGE


@pytest.mark.parametrize("options", [[], ["--quick"]])
def test_a_wrong_result_fails_and_is_not_written(command, page, capsys, options):
    assert command(lambda run: harness.check(False, "labels differ"), *options) == 1
    assert capsys.readouterr().err == "example failed: labels differ\n"
    assert page.read_text() == PAGE


def test_a_crash_fails_and_is_named(command, page, capsys):
    assert command(lambda run: 1 / 0) == 1
    assert "example crashed: ZeroDivisionError" in capsys.readouterr().err
    assert page.read_text() == PAGE


def test_a_page_without_the_markers_is_refused(page):
    with pytest.raises(ValueError, match="lacks the lines <!-- other -->"):
        harness.write_section(page, "other", "new\n")
    assert page.read_text() == PAGE


def test_an_unknown_name_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["loyd"])
    assert "unknown: loyd" in capsys.readouterr().err


def test_the_list_and_the_page_have_the_same_benchmarks(capsys):
    assert cli.main([]) == 0
    listed = re.findall(r"^  (\S+)", capsys.readouterr().out, re.MULTILINE)
    sections = re.findall(r"<!-- (\S+) -->\n.*?<!-- /\1 -->", cli.PAGE.read_text("utf-8"), re.S)
    assert sorted(listed) == sorted([*sections, *cli.ONLY_PRINTED])


def test_the_private_names_still_work(rng):
    X = rng.random((100, 3), np.float32)
    centers = private.seed_centers("k-means++", X, 5, 0)
    assert (centers[:, None] == X).all(axis=2).sum(axis=1).tolist() == [1] * 5
    assert private.reduction_fan_in() > 1
