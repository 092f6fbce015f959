"""Work that no request waits for, done one job at a time on one thread."""

from __future__ import annotations

import logging
import queue
import threading
from collections.abc import Callable

# Reentrant, unlike Queue: garbage collection can drop a model, and so submit a job, in the middle of `submit`.
_jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
_working, _started, _waiting = threading.Lock(), threading.Lock(), threading.Lock()
_stopped = threading.Event()


def submit(job: Callable[[], None]) -> None:
    _jobs.put(job)
    if not _stopped.is_set() and _started.acquire(blocking=False):
        try:
            threading.Thread(target=_work, name="tftrt_dyn", daemon=True).start()
        except RuntimeError:  # Python 3.12 starts no thread from an exit handler.
            _stopped.set()


def wait_until_idle() -> None:
    """Block until the kernels and engines that calls so far have asked for are ready, and dropped ones are freed."""
    was_last: queue.SimpleQueue[bool] = queue.SimpleQueue()
    with _waiting:
        while not _stopped.is_set():
            submit(lambda: was_last.put(_jobs.empty()))  # Jobs submit other jobs.
            if was_last.get():
                return


def stop() -> None:
    """Wait for the job in hand, which must end before the interpreter does, and start no other."""
    _stopped.set()
    with _working:
        pass


def _work() -> None:
    while True:
        _run(_jobs.get())


def _run(job: Callable[[], None]) -> None:
    with _working:
        try:
            if not _stopped.is_set():
                job()
        except Exception as error:
            logging.getLogger("tftrt_dyn").warning(
                "tftrt_dyn: background work failed, which costs only speed: %s", str(error)
            )
