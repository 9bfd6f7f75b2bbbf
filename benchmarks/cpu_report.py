"""What the CPU benchmarks share: timing, and writing their sections of docs/benchmarks-cpu.md."""

import math
import os
import platform
import re
import time
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

Outcome = TypeVar("Outcome")

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks-cpu.md"


def best_time(
    call: Callable[[], Outcome], budget: float = 2.5, rest: float = 0.2
) -> tuple[float, Outcome]:
    """The shortest of as many runs as start within `budget` seconds, and their outcome."""
    time.sleep(rest)  # the last library's threads spin for a while
    shortest, deadline = math.inf, time.perf_counter() + budget
    while True:
        start = time.perf_counter()
        outcome = call()
        shortest = min(shortest, time.perf_counter() - start)
        if time.perf_counter() > deadline:
            return shortest, outcome


def setting(*packages: str) -> str:
    from xpkmeans._engines.cpu import describe

    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    engine, versions = describe(), ", ".join(f"{name} {version(name)}" for name in packages)
    return (
        f"{models[0] if models else platform.processor()}, {engine['threads']} of "
        f"{os.cpu_count()} cores, vectors of {engine['vector width']}; {versions}."
    )


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(section: str, *paragraphs: str, page: Path = PAGE) -> None:
    """Print the paragraphs, and put them between the section's markers on the page."""
    text = "\n\n".join(paragraphs)
    print(text)
    before, start, rest = page.read_text().partition(f"<!-- {section} -->\n")
    _, end, after = rest.partition(f"<!-- /{section} -->")
    page.write_text(f"{before}{start}{text}\n{end}{after}")
