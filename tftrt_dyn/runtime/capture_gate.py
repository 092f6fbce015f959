"""Keeps loading apart from the capture of a CUDA graph.

As it loads a plan or makes a context, TensorRT waits for the default stream. That fails both it and a capture in hand.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

from tftrt_dyn.runtime import locks

_changed = threading.Condition(locks.new())
_loading: list[None] = []


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Any number of threads may load at once. They wait only for a capture that has begun, which is brief."""
    with _changed:
        _loading.append(None)
    try:
        yield
    finally:
        with _changed:
            _loading.pop()
            _changed.notify_all()


@contextlib.contextmanager
def capturing() -> Iterator[None]:
    with _changed:
        _changed.wait_for(lambda: not _loading)
        yield
