"""A way in to a loaded engine for calls that do not come through its graph."""

from __future__ import annotations

import itertools
import weakref

from tftrt_dyn.runtime import shutdown
from tftrt_dyn.runtime.call import Call
from tftrt_dyn.runtime.engine import Engine, absolute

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
        engine, token = None, id(call)
        try:
            shutdown.running.add(token)
            if not shutdown.exiting:
                engine = Engine.acquire_if_loaded((self._manifest, self._checksum, device))
            return engine is not None and engine.attempt(call)
        finally:
            shutdown.running.discard(token)
            if engine:
                engine.release()
