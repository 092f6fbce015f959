"""Let the process exit while daemon threads are calling a model.

A finalising interpreter kills any thread that asks for the GIL, and that aborts the process from inside TensorRT.
So at exit the calls in hand finish, and those that follow stop for good at the kernel's door.
"""

from __future__ import annotations

import sys
import threading
import time
from types import FrameType

from tftrt_dyn.runtime import background

_MOST_SECONDS, _ARRIVAL_SECONDS = 60, 2
_CALLERS = ("quick_execute", "_call_tf_sessionrun")  # Where a Python thread waits for TensorFlow.

running: set[int] = set()  # Calls add their context before they look at `exiting`.
exiting: list[bool] = []
_parked: set[int] = set()


def park(context: int) -> None:
    """Never return, unless the call may be that of a later exit handler, which must get its answer."""
    running.discard(context)
    _parked.add(context)
    if not _waits_for_tensorflow(sys._current_frames().get(threading.main_thread().ident or 0)):
        threading.Event().wait()
    running.add(context)


def at_exit() -> None:
    exiting.append(True)
    background.stop()
    started = time.monotonic()
    while (waited := time.monotonic() - started) < _MOST_SECONDS:
        on_their_way = sum(map(_waits_for_tensorflow, sys._current_frames().values())) > len(_parked)
        if not running and not (on_their_way and waited < _ARRIVAL_SECONDS):
            return
        time.sleep(0.005)


def _waits_for_tensorflow(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_name not in _CALLERS:
        frame = frame.f_back
    return frame is not None
