"""Work that no request waits for, done one job at a time on one thread."""

from __future__ import annotations

import atexit
import logging
import queue
import threading
from collections.abc import Callable

_jobs: queue.Queue[Callable[[], None]] = queue.Queue()
_working = threading.Lock()
_started = threading.Lock()


def submit(job: Callable[[], None]) -> None:
    _jobs.put(job)
    if _started.acquire(blocking=False):
        threading.Thread(target=_work, name="tftrt_dyn", daemon=True).start()
        # The job in hand must end before the interpreter does, and no other may start.
        atexit.register(_working.acquire)


def wait_until_idle() -> None:
    """Block until the kernels and engines that calls so far have asked for are ready."""
    _jobs.join()


def _work() -> None:
    while True:
        _run(_jobs.get())
        _jobs.task_done()


def _run(job: Callable[[], None]) -> None:
    with _working:
        try:
            job()
        except Exception as error:
            logging.getLogger("tftrt_dyn").warning(
                "tftrt_dyn: background work failed, which costs only speed: %s", error
            )
