"""TensorRT-RTX's caches of compiled kernels. It crashes if a context runs while another compiles into its cache."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tftrt_dyn.runtime import background, disk_cache

# What a step takes at least if TensorRT prepares its heavy layers for new shapes, and if it compiles kernels.
PREPARING_SECONDS, COMPILING_SECONDS = 0.015, 0.12
MOST_SLOW_STEPS = 32
SPARE_SECONDS, SWEEP_SECONDS = 10, 2
_MOST_SAVED_BYTES = 32 << 20


@dataclass(eq=False)
class Kernels:
    """One cache, for one thread at a time. The other back end has its kernels in the plan, and None here."""

    key: str
    device: int
    cache: Any
    is_blank: bool
    slow_steps: set[object] = field(default_factory=set)

    @property
    def is_worn(self) -> bool:
        """It keeps megabytes for each shape that it was prepared for, until it is dropped."""
        return len(self.slow_steps) >= MOST_SLOW_STEPS


# TensorRT-RTX leaks 0.15 MB whenever it reads or writes a cache. So one that is given up waits a while for a new user.
_spares: dict[Kernels, float] = {}  # With the time at which each goes.
_sweeping = threading.Lock()


def give_up(kernels: Kernels) -> None:
    """No context may use it any more."""
    if kernels.cache is not None and not kernels.is_worn:
        _spares[kernels] = time.monotonic() + SPARE_SECONDS
        _sweep_later()


def _sweep_later() -> None:
    if _spares and _sweeping.acquire(blocking=False):
        timer = threading.Timer(SWEEP_SECONDS, background.submit, [_sweep])
        timer.daemon = True
        timer.start()


def _sweep() -> None:
    for kernels, until in list(_spares.items()):
        if until <= time.monotonic():
            _spares.pop(kernels, None)
    _sweeping.release()
    _sweep_later()


class KernelCaches:
    """Those of one plan, by name. Each starts from the most kernels that any process has saved under its name."""

    def __init__(self, key: str, device: int, create: Callable[[bytes], Any]) -> None:
        self._key, self._device, self._create = key, device, create
        self._saved: dict[str, bytes] = {}

    def has(self, name: str) -> bool:
        return bool(self._read(f"{self._key} {name}"))

    def take(self, name: str, similar: str) -> Kernels:
        """If nothing was saved for it, it starts from the `similar` one, or from what any new context compiles."""
        key = f"{self._key} {name}"
        for spare in list(_spares)[::-1]:  # The latest first, so that any surplus goes.
            if (spare.key, spare.device) == (key, self._device) and _spares.pop(spare, 0):
                return spare
        saved = self._read(key) or self._read(f"{self._key} {similar}") or self._read(self._key)
        return Kernels(key, self._device, self._create(saved), is_blank=not saved)

    def note_start(self, kernels: Kernels) -> None:
        """Tell that a context was made, and has met no shape yet."""
        if kernels.is_blank:
            kernels.is_blank = False
            self._save(kernels, self._key)

    def note(self, kernels: Kernels, seconds: float, step: object) -> None:
        """Tell how long a context took to be made for a profile, or to first run with some shapes."""
        has_compiled = seconds > COMPILING_SECONDS and step not in kernels.slow_steps
        if seconds > PREPARING_SECONDS:
            kernels.slow_steps.add(step)
        known = len(self._read(kernels.key))
        if not known or (has_compiled and known < _MOST_SAVED_BYTES):
            self._save(kernels, kernels.key)

    def _save(self, kernels: Kernels, key: str) -> None:
        contents = b"" if kernels.cache is None else bytes(memoryview(kernels.cache.serialize()))
        if len(contents) > len(self._read(key)):
            self._saved[key] = contents
            disk_cache.write(key, contents)

    def _read(self, key: str) -> bytes:
        if key not in self._saved:
            self._saved.setdefault(key, disk_cache.read(key))
        return self._saved[key]
