"""Host copies to and from pinned memory, on several threads. One core copies far slower than the bus carries."""

from __future__ import annotations

import os
import queue
import threading
from ctypes import memmove
from typing import NamedTuple

PIECE_BYTES = 1 << 20  # The least that repays waking a thread.
THREADS = min(8, len(os.sched_getaffinity(0)))


class Piece(NamedTuple):
    to: int
    source: int
    size: int
    done: threading.Lock | None  # Held until a worker has copied it. A lock costs a fraction of what a Future does.

    def wait(self) -> None:
        if self.done:
            with self.done:
                pass


_pieces: queue.SimpleQueue[Piece] = queue.SimpleQueue()
_unstarted = threading.Lock()


def begin_copy(to: int, source: int, size: int) -> list[Piece]:
    """Start a copy, which is complete once each of its pieces has been waited for."""
    count = min(THREADS, size // PIECE_BYTES)
    if count < 2:
        memmove(to, source, size)
        return [Piece(to, source, size, None)]
    if _unstarted.acquire(blocking=False):
        for _ in range(THREADS):
            threading.Thread(target=_work, name="tftrt_dyn_copy", daemon=True).start()
    step = -(-size // count)
    pieces = [Piece(to + at, source + at, min(step, size - at), _held()) for at in range(0, size, step)]
    for piece in pieces:
        _pieces.put(piece)
    return pieces


def _held() -> threading.Lock:
    lock = threading.Lock()
    lock.acquire()
    return lock


def _work() -> None:
    while True:
        to, source, size, done = _pieces.get()
        memmove(to, source, size)  # Releases the GIL.
        if done:
            done.release()
