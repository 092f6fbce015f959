"""Things that the first call to need them loads."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import locks

RETRY_SECONDS = 10  # After running out of memory.


class Once[Key, Made]:
    """Makes one thing at a time, and remembers a failure so that later calls do not pay for it."""

    def __init__(self) -> None:
        self.made: dict[Key, Made] = {}
        self._failures: dict[Key, tuple[str, str, float]] = {}
        self._making = locks.new()

    def get(self, key: Key, make: Callable[[], Made]) -> Made:
        with self._making:
            reason, detail, until = self._failures.get(key, ("", "", 0.0))
            if key not in self.made and time.monotonic() < until:
                raise Fallback(reason, detail)
            try:
                return self.made[key] if key in self.made else self.made.setdefault(key, make())
            except Fallback as fallback:
                wait = RETRY_SECONDS if fallback.reason == "out_of_memory" else math.inf
                self._failures[key] = fallback.reason, str(fallback), time.monotonic() + wait
                raise
