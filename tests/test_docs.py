"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import fresh
import pytest

ROOT = Path(__file__).parents[1]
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


@pytest.mark.parametrize("blocks", list(programs()))
def test_a_pages_examples_run_in_order(blocks):
    run = fresh.python("-c", "\n".join(blocks), check=False, MPLBACKEND="agg")
    assert run.returncode == 0, run.stderr


def test_links_lead_to_files():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
