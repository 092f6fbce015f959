"""Host copies to and from pinned memory, on several threads. One core copies far slower than the bus carries."""

from __future__ import annotations

import os
import queue
import threading
from ctypes import memmove

PIECE_BYTES = 1 << 20  # The least that repays waking a thread.
THREADS = min(8, len(os.sched_getaffinity(0)))


class Piece:
    __slots__ = ("_done", "size", "source", "to")

    def __init__(self, to: int, source: int, size: int, shared: bool) -> None:
        """A worker copies a `shared` piece. The others are left to the thread that waits, which is awake already."""
        self.to, self.source, self.size = to, source, size
        self._done = threading.Lock() if shared else None  # A lock costs a fraction of what a Future does.
        if self._done:
            self._done.acquire()
            _pieces.put(self)

    def copy(self) -> None:
        memmove(self.to, self.source, self.size)  # Releases the GIL.
        if self._done:
            self._done.release()

    def complete(self) -> None:
        if self._done:
            self.abandon()
        else:
            self.copy()

    def abandon(self) -> None:
        """Return once no worker touches the memory."""
        if self._done:
            with self._done:
                pass


_pieces: queue.SimpleQueue[Piece] = queue.SimpleQueue()
_unstarted = threading.Lock()


def begin_copy(to: int, source: int, size: int) -> list[Piece]:
    """Start a copy. The caller must `complete` or `abandon` each piece."""
    count = min(THREADS, size // PIECE_BYTES)
    if count < 2:
        return [Piece(to, source, size, shared=False)]
    if _unstarted.acquire(blocking=False):
        for _ in range(THREADS - 1):
            threading.Thread(target=_work, name="tftrt_dyn_copy", daemon=True).start()
    step = -(-size // count)
    return [Piece(to + at, source + at, min(step, size - at), shared=at > 0) for at in range(0, size, step)]


def _work() -> None:
    while True:
        _pieces.get().copy()
