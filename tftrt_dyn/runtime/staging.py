"""Host copies to and from pinned memory, on several threads. One core copies far slower than the bus carries."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Sequence
from ctypes import PYFUNCTYPE, c_size_t, c_void_p, cast, memmove

PIECE_BYTES = 1 << 20  # The least that repays waking a thread.
THREADS = min(8, len(os.sched_getaffinity(0)))
_MOST_WITH_GIL = 1 << 17  # Up to this, a copy is quicker than getting the GIL back under load.
_memmove_with_gil = cast(memmove, PYFUNCTYPE(c_void_p, c_void_p, c_void_p, c_size_t))


class Piece:
    """Copied once, by whichever thread comes to it first."""

    __slots__ = ("_lock", "_size", "_source", "_to")

    def __init__(self, to: int, source: int, size: int) -> None:
        self._to, self._source, self._size = to, source, size
        self._lock = threading.RLock()  # A thread that is interrupted while it holds this must still get to `abandon`.

    def copy_unless_taken(self) -> None:
        if self._lock.acquire(blocking=False):
            size, self._size = self._size, 0
            (memmove if size > _MOST_WITH_GIL else _memmove_with_gil)(self._to, self._source, size)
            self._lock.release()

    def abandon(self) -> None:
        """Return once no thread touches the memory, or ever will."""
        with self._lock:
            self._size = 0


_pieces: queue.SimpleQueue[Piece] = queue.SimpleQueue()
_unstarted = threading.Lock()


def begin_copy(begun: list[Piece], to: int, source: int, size: int) -> None:
    """Start a copy. Its pieces are in `begun` before any moves, and the caller must `complete` or `abandon` them."""
    count = min(THREADS, size // PIECE_BYTES)
    if count < 2:
        return begun.append(Piece(to, source, size))
    if _unstarted.acquire(blocking=False):
        for _ in range(THREADS - 1):
            threading.Thread(target=_work, name="tftrt_dyn_copy", daemon=True).start()
    step = -(-size // count)
    for at in range(0, size, step):
        begun.append(Piece(to + at, source + at, min(step, size - at)))
        _pieces.put(begun[-1])


def complete(pieces: Sequence[Piece]) -> None:
    for piece in pieces:
        piece.copy_unless_taken()
    for piece in pieces:
        piece.abandon()  # Each is now done, or in a worker's hands.


def _work() -> None:
    while True:
        _pieces.get().copy_unless_taken()
