"""Parallel execution of long jobs, with a progress bar on standard error."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from rich.console import Console
from rich.progress import track


def initialize_pool_worker() -> None:
    """Make a pool's worker process ignore SIGINT and exit when its parent does, even if the parent is killed."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def track_progress[Item](items: Iterable[Item], label: str, total: int) -> Iterable[Item]:
    """Iterate over `items`, of which there are `total`, while showing a progress bar named `label`."""
    return track(items, f"{label:34}", total, console=Console(stderr=True), disable=not total, refresh_per_second=2)


def map_in_threads[Item, Output](function: Callable[[Item], Output], items: Iterable[Item]) -> Generator[Output]:
    """Yield `map(function, items)`, computed in one thread per CPU.

    Threads are sufficient because the decoders and the kernels release the GIL.
    """
    pool = ThreadPoolExecutor(os.process_cpu_count())
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


def map_with_progress[Item, Output](
    function: Callable[[Item], Output], items: Sequence[Item], label: str
) -> list[Output]:
    """Return the list that `map_in_threads` yields, while showing a progress bar."""
    with contextlib.closing(map_in_threads(function, items)) as outputs:
        return list(track_progress(outputs, label, len(items)))
