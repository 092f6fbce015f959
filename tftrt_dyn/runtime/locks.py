"""Locks that an interrupted call cannot keep.

Python 3.14 can run a signal handler after `with` has taken a lock and before its block starts. If the handler raises,
nothing releases the lock.
"""

from __future__ import annotations

import contextlib
import threading
import weakref

_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()


def new() -> threading.RLock:
    _locks.add(lock := threading.RLock())
    return lock


def release_held() -> None:
    """For a thread that is inside none of their blocks."""
    for lock in list(_locks):
        with contextlib.suppress(RuntimeError):  # This thread does not hold it, or no longer.
            while True:
                lock.release()
