"""Keeps down the number of threads that compete for Python's lock. Eight get a third less done than four."""

from __future__ import annotations

import queue

MOST_AT_ONCE = 4
_PATIENCE_SECONDS = 0.003  # Calls that take longer hardly need the lock, and must not hold up others.


class Turnstile:
    """A `with` block that a thread may wait a moment to enter."""

    def __init__(self) -> None:
        self._turns: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(MOST_AT_ONCE):
            self._turns.put(None)

    def __enter__(self) -> None:
        try:  # noqa: SIM105
            self._turns.get(timeout=_PATIENCE_SECONDS)
        except queue.Empty:
            pass

    def __exit__(self, *_: object) -> None:
        if self._turns.qsize() < MOST_AT_ONCE:
            self._turns.put(None)
