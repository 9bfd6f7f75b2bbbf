"""Where compiled kernels are kept. Importing this does not import Numba."""

import contextlib
import hashlib
import os
import tempfile
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

import platformdirs

COMPILED_SOURCES = (
    "_runtime",
    "_engines/cpu",
    "_engines/sparse/kernels.py",
    "_ops/exact_sums.py",
    "_ops/formulas.py",
)
"""Every file or folder of the package with code or constants that end up in a kernel."""


def _read_source(entry: Traversable) -> bytes:
    if not entry.is_dir():
        return entry.read_bytes()
    children = sorted(entry.iterdir(), key=lambda child: child.name)
    return b"".join(_read_source(c) for c in children if c.is_dir() or c.name.endswith(".py"))


SOURCE_DIGEST = hashlib.sha256(
    b"".join(_read_source(resources.files("xpkmeans") / name) for name in COMPILED_SOURCES)
).hexdigest()


def folders() -> list[Path]:
    """In order of preference. A read-only one is still read, as in a prebuilt container."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "xpkmeans")]
    found = Path(__file__).with_name("__pycache__"), platformdirs.user_cache_path("xpkmeans")
    return [folder for folder in found if folder.is_absolute()]  # with no home, "~" stays as is


def writable_folder() -> Path | None:
    """The folder that newly compiled kernels are saved to, if there is one."""
    for folder in folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


def mark_complete(variant: str) -> None:
    if folder := writable_folder():
        with contextlib.suppress(OSError):
            (folder / _marker(variant)).touch()


def seems_complete(variant: str) -> bool:
    """Whether loading the variant's kernels is worth a try. Each file is verified as it loads."""
    return any(os.path.exists(folder / _marker(variant)) for folder in folders())


def _marker(variant: str) -> str:
    return f"{variant}-{SOURCE_DIGEST[:16]}.complete"
