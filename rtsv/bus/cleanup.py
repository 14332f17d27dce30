"""Removes a run's socket files even after SIGKILL. Run as a module, this is the process that does so."""

import contextlib
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from rtsv.bus.child_process import start_module


@contextlib.contextmanager
def remove_on_exit(path: Path) -> Iterator[None]:
    with start_module(__name__, str(path)):
        yield


if __name__ == "__main__":
    sys.stdin.read()
    target = Path(sys.argv[1])
    if target.is_socket():
        target.unlink()
    else:
        shutil.rmtree(target, ignore_errors=True)
