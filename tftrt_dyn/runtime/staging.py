"""Host tensors to the GPU through pinned memory. One core copies far slower than the bus carries."""

from __future__ import annotations

import os
from ctypes import memmove
from typing import Any

from cuda.bindings import driver

from tftrt_dyn.runtime.call import Call
from tftrt_dyn.runtime.context import Binding
from tftrt_dyn.runtime.cuda import check
from tftrt_dyn.runtime.workers import Workers

PIECE_BYTES = 1 << 19  # The least that repays waking a thread.
THREADS = min(8, len(os.sched_getaffinity(0)))
_workers = Workers(THREADS - 1)


def copy(to: int, source: int, size: int) -> None:
    pieces = min(THREADS, size // PIECE_BYTES)
    if pieces < 2:
        memmove(to, source, size)
    else:
        step = -(-size // pieces)
        _workers.run(memmove, [(to + at, source + at, min(step, size - at)) for at in range(0, size, step)])


def upload(call: Call, binding: Binding, pinned: int, device: int, stream: Any) -> None:
    for slot in binding.inputs:
        copy(pinned + slot.offset, call.pointers[slot.position], slot.size)
    check(driver.cuMemcpyHtoDAsync(device, pinned, binding.input_bytes, stream))
