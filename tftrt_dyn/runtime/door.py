"""A way in to a loaded engine for calls that do not come through its graph."""

from __future__ import annotations

import itertools
import weakref

from tftrt_dyn.runtime import locks, shutdown
from tftrt_dyn.runtime.call import Call
from tftrt_dyn.runtime.engine import Engine, Key, absolute

doors: weakref.WeakValueDictionary[int, Door] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Door:
    """It holds the engine only during a call, so the engine still goes with its model."""

    def __init__(self, manifest: bytes, checksum: str) -> None:
        self._manifest, self._checksum = absolute(manifest), checksum
        self.number = next(_numbers)
        doors[self.number] = self

    def run(self, call: Call, device: int) -> bool:
        """Whether the engine answered."""
        key, token = (self._manifest, self._checksum, device), id(call)
        try:
            shutdown.running.add(token)
            engine = None if shutdown.exiting else Engine.acquire_if_loaded(key, token)
            answered = engine is not None and engine.attempt(call)
            _leave(key, token)
        except BaseException:  # Unlike `finally`, this also covers an interrupt while leaving.
            _leave(key, token)
            locks.release_held()
            raise
        return answered


def _leave(key: Key, token: int) -> None:
    shutdown.running.discard(token)
    Engine.release(key, token)
