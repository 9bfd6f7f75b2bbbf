"""The process that compiles kernels into the cache.

Being a process, it holds neither the caller's GIL nor a lock that a fork could copy, and Ctrl-C
cannot break it half way. Each kernel is saved as soon as it is compiled.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Sequence

from .._runtime import cache
from .variants import warm_up


def start(variants: Sequence[str]) -> subprocess.Popen[bytes] | None:
    """None if there is no interpreter to start, or nowhere to put the kernels."""
    if getattr(sys, "frozen", False) or not sys.executable or not cache.writable_folder():
        return None
    paths = os.pathsep.join(os.path.abspath(path) for path in sys.path)
    try:
        return subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-c",
                f"import {__name__} as compiler; compiler.main()",
                *variants,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        )
    except OSError:
        return None


def main() -> None:
    from filelock import FileLock

    threading.Thread(target=_end_with_parent, daemon=True).start()
    for variant in sys.argv[1:]:
        # Of several programs that need a variant, one compiles it and the others then find it.
        with FileLock(f"{cache.writable_folder()}/{variant}.lock"):
            warm_up(variant)
            cache.mark_complete(variant)
    os._exit(0)  # Numba takes a while to tear down


def _end_with_parent() -> None:
    """Nothing is ever written to the pipe. It closes when the parent ends, even by a kill."""
    os.read(0, 1)
    os._exit(1)
