"""Child processes that end with their parent."""

import os
import subprocess
import sys


def start_module(module: str, *arguments: str, **variables: str) -> subprocess.Popen[bytes]:
    """Start `python -m module`. Its standard input closes however the parent ends, which signals it to exit.

    It has its own session, so Ctrl-C does not reach it: the parent decides when the run ends.
    """
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment | variables, start_new_session=True
    )
