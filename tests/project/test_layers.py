"""Which part of the source may import which."""

import ast
from collections import Counter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import xpkmeans

SOURCE = Path(xpkmeans.__file__).parent
MAY_IMPORT = {
    "_ops": [],
    "_runtime": ["_ops"],
    "_engines": ["_ops", "_runtime"],
    "_algorithm": ["_ops", "_engines.base"],
    "_kernels": ["_ops", "_runtime", "_engines", "_algorithm"],
    "_input": ["_ops", "_runtime", "_engines", "_algorithm", "_kernels"],
}


def nodes(folder):
    for path in sorted(folder.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            yield path.relative_to(SOURCE.parent), node


def imports(folder):
    """(file, the full name of something that it imports), within functions too."""
    for path, node in nodes(folder):
        if isinstance(node, ast.Import):
            yield from ((path, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), ".".join(path.parts[:-1]))
            yield from ((path, f"{module}.{alias.name}") for alias in node.names)


def is_within(name, packages):
    return f"{name}.".startswith(tuple(f"{package}." for package in packages))


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_what_lies_below_it(layer):
    ours = [(path, name) for path, name in imports(SOURCE / layer) if is_within(name, ["xpkmeans"])]
    allowed = [f"xpkmeans.{package}" for package in (layer, *MAY_IMPORT[layer])]
    assert ours
    assert [(path, name) for path, name in ours if not is_within(name, allowed)] == []


def test_only_the_runtime_imports_numba():
    users = {
        path.parts[1] for path, name in imports(SOURCE) if is_within(name, ["numba", "llvmlite"])
    }
    assert users == {"_runtime"}


def test_no_two_classes_share_a_name():
    names = Counter(node.name for _, node in nodes(SOURCE) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
