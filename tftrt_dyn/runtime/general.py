"""Lanes that take any shape. Each holds about 100 MB of host memory, and more for each shape that it prepared for."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from tftrt_dyn.runtime import background, locks
from tftrt_dyn.runtime.lanes import Lane
from tftrt_dyn.runtime.loan import Loan

MOST_LANES = 4  # Further calls wait for one, which is quicker than making another.


class GeneralLanes:
    """Those of one profile and stream."""

    def __init__(self, make: Callable[[], Lane]) -> None:
        self._make = make
        self._idle: list[Any] = [None] * MOST_LANES  # None is room for a lane. Those that exist come last.
        self._lock = locks.new()
        self._changed = threading.Condition(self._lock)

    def lend(self, loan: Loan) -> None:
        with self._lock:
            self._changed.wait_for(lambda: self._idle)
            loan.give_back, loan.lanes = self._give_back, self._idle[-1:]
            del self._idle[-1]
        loan.lanes[0] = loan.lanes[0] or self._make()

    def _give_back(self, lanes: list[Any]) -> None:
        if lanes and lanes[0] and lanes[0].is_worn:
            worn, lanes[0] = lanes[0], None
            background.submit(worn.close)
        with self._lock:
            self._idle = self._idle + lanes if lanes and lanes[0] else lanes + self._idle
            del lanes[:]
            self._changed.notify_all()

    def close(self) -> None:
        while self._idle:
            if lane := self._idle.pop():
                lane.close()
