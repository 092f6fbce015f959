"""Arrays in pinned memory, into which the GPU writes large results with no further copy. The pool is bounded."""

from __future__ import annotations

import collections
import functools

import numpy as np

from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import background
from tftrt_dyn.runtime.cuda import Buffer, OnDevice

LEAST_BYTES, MOST_BYTES_EACH = 1 << 18, 1 << 26
MOST_BLOCKS, MOST_BYTES = 64, 1 << 28

_blocks: list[range] = []
_free: dict[int, list[int]] = collections.defaultdict(list)
_ordered: set[int] = set()


class _Lease:
    """It is the base of an array, so its block is free again once no view or tensor needs it."""

    def __init__(self, address: int, size: int, home: list[int]) -> None:
        self._address, self._home = address, home
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "u1", "data": (address, False)}

    def __del__(self) -> None:
        self._home.append(self._address)


def take(size: int, device: int) -> np.ndarray | None:
    """At least so many bytes, if a block is free. Pinning is slow, so one is otherwise made for a later call."""
    if not LEAST_BYTES <= size <= MOST_BYTES_EACH:
        return None
    size = 1 << (size - 1).bit_length()
    try:
        return np.asarray(_Lease(_free[size].pop(), size, _free[size]))
    except IndexError:
        if size not in _ordered:
            _ordered.add(size)
            background.submit(functools.partial(_grow, size, device))
        return None


def holds(address: int) -> bool:
    return any(address in block for block in _blocks)


def _grow(size: int, device: int) -> None:
    """A size for which there is no room stays ordered, so that nobody asks again."""
    if len(_blocks) < MOST_BLOCKS and sum(map(len, _blocks)) + size <= MOST_BYTES:
        try:
            with OnDevice(device):
                address = Buffer(pinned=True).reserve(size)
        except Fallback:
            return
        _blocks.append(range(address, address + size))
        _free[size].append(address)
        _ordered.discard(size)
