"""Lanes that take any shape. Each holds about 100 MB of host memory, and more for each shape that it prepared for."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

from tftrt_dyn.runtime import background
from tftrt_dyn.runtime.lanes import Lane

MOST_LANES = 4  # Further calls wait for one, which is quicker than making another.


class GeneralLanes:
    """Those of one profile and stream."""

    def __init__(self, make: Callable[[], Lane]) -> None:
        self._make = make
        self._idle: list[Lane] = []
        self._turns = threading.Semaphore(MOST_LANES)

    def take(self) -> Lane:
        self._turns.acquire()
        try:
            return self._idle.pop()
        except IndexError:
            pass
        try:
            return self._make()
        except BaseException:
            self._turns.release()
            raise

    def give_back(self, lanes: Sequence[Lane]) -> None:
        for lane in lanes:
            if lane.is_worn:
                background.submit(lane.close)
            else:
                self._idle.append(lane)
            self._turns.release()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
