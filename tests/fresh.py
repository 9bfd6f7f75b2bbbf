"""Runs code in a new interpreter, where nothing has been imported, probed or warned of yet."""

import multiprocessing
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import kernels

import xpkmeans

_PATIENCE = 300  # seconds; only a hang takes as long


def call(function, *arguments, method="spawn"):
    """The value of a module-level function, called in a new process, with the kernels ready."""
    context = multiprocessing.get_context(method)
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(sender, function, arguments))
    with receiver:
        with sender:
            process.start()
        try:
            assert receiver.poll(_PATIENCE), f"{function.__name__} hangs"
            return receiver.recv()  # an EOFError means that it failed: see its standard error
        finally:
            process.kill()
            process.join()


def _answer(sender, function, arguments):
    with kernels.ready():
        sender.send(function(*arguments))


def python(*arguments, check=True, **variables):
    """The finished run of `python arguments...`, with warnings as errors and no GPU in sight."""
    paths = [str(Path(xpkmeans.__file__).parents[1]), *sys.path]
    environment = {"PYTHONPATH": os.pathsep.join(paths), "CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run(
        [sys.executable, "-W", "error", *map(textwrap.dedent, arguments)],
        env=os.environ | environment | variables,
        capture_output=True,
        text=True,
        timeout=_PATIENCE,
    )
    assert not (check and run.returncode), run.stderr
    return run
