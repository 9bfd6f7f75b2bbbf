"""The manual's examples run, and its links lead somewhere."""

import doctest
import re
from pathlib import Path

import fresh
import matplotlib as mpl
import matplotlib.pyplot as plt
import pytest

import xpkmeans
from xpkmeans._kernels.loader import Loader

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, with_torch=False):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    return [block for block in blocks if ("import torch" in block) == with_torch]


def programs():
    """Examples with PyTorch stand alone, since only the heavy tests have it."""
    for page in PAGES:
        if blocks := examples(page):
            yield pytest.param(blocks, id=page.name)
        for block in examples(page, with_torch=True):
            yield pytest.param([block], id=f"{page.name}-torch", marks=pytest.mark.needs("torch"))


@pytest.mark.slow
@pytest.mark.parametrize("blocks", list(programs()))
def test_a_pages_examples_run_in_order(blocks):
    run = fresh.python("-c", "\n".join(blocks), check=False, MPLBACKEND="agg")
    assert run.returncode == 0, run.stderr


PUBLIC = ["kmeans", "assign", "kmeans_batched", "precompile", "show_config"]
PUBLIC += ["evaluate", "choose_k", "KMeans", "MiniBatchKMeans", "kmeans_plusplus"]
PLOTS = ["clusters", "Live", "distortion", "elbow", "silhouette", "choice"]


@pytest.mark.parametrize("name", PUBLIC + PLOTS)
def test_each_public_docstring_has_an_example_that_holds(name, no_cupy, monkeypatch):
    monkeypatch.setattr(Loader, "load_now", lambda *_: None)  # they are ready in every test
    mpl.use("agg")
    public = getattr(xpkmeans.plot if name in PLOTS else xpkmeans, name)
    names = {name: public, "kmeans": xpkmeans.kmeans, "choose_k": xpkmeans.choose_k}
    example = doctest.DocTestParser().get_doctest(public.__doc__, names, name, None, None)
    outcome = doctest.DocTestRunner().run(example)
    plt.close("all")
    assert outcome.attempted
    assert not outcome.failed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    links = [
        (page.parent / target if target else page, anchor)
        for page in PAGES
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    assert [path for path, _ in links if not path.exists()] == []
    assert [(path, name) for path, name in links if name and name not in anchors(path)] == []
