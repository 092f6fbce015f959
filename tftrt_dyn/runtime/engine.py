"""A loaded engine: its plans on one device, its counters, and the decision to leave a call to TensorFlow."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from tftrt_dyn.engine.manifest import EngineEntry, read_entry
from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import background, cuda
from tftrt_dyn.runtime.call import Call
from tftrt_dyn.runtime.gpu import GpuExecutor
from tftrt_dyn.runtime.router import Executor, Router

Loaded = TypeVar("Loaded")
_RETRY_SECONDS = 10  # After running out of memory while loading.
_log = logging.getLogger("tftrt_dyn")


@dataclass
class EngineStats:
    model: str
    name: str
    engine_calls: int = 0
    fallbacks: dict[str, int] = field(default_factory=dict)


@dataclass
class Settings:
    strict: bool | None = None
    # Set by `testing.reference_executor`: makes the executor of an entry's plan, given the assets' folder.
    reference: Callable[[EngineEntry, int, Path], Executor] | None = None

    @property
    def is_strict(self) -> bool:
        if self.strict is not None:
            return self.strict
        allowed = os.environ.get("TF_TRT_ALLOW_ENGINE_NATIVE_SEGMENT_EXECUTION", "1").lower() not in ("0", "false")
        return not allowed or os.environ.get("TFTRT_DYN_STRICT", "0").lower() in ("1", "true", "yes", "on")


settings = Settings()
_engines: dict[tuple[Path, str, int], Engine] = {}
_registry = threading.RLock()  # Garbage collection can drop a kernel while this thread holds it.


def stats() -> list[EngineStats]:
    """One record for each loaded engine. An engine loads at its first call, and goes when its model is dropped."""
    with _registry:
        return [replace(each.stats, fallbacks=dict(each.stats.fallbacks)) for each in list(_engines.values())]


def set_strict(strict: bool | None = True) -> None:
    """Make a call that an engine cannot answer raise. With None, the environment variables decide."""
    settings.strict = strict


class Engine:
    """Shared by the kernels of one engine op, as TensorFlow makes one for each signature and placement."""

    @staticmethod
    def acquire(manifest: Path, name: str, checksum: str, device: int) -> Engine:
        with _registry:
            key = manifest, checksum, device
            engine = _engines.get(key) or _engines.setdefault(key, Engine(manifest, name, checksum, device))
            engine._users += 1
            return engine

    def release(self) -> None:
        with _registry:
            self._users -= 1
            if self._users:
                return
            del _engines[self._manifest, self._checksum, self._device]
        for (_, reference), executor in self._executors.items():
            if isinstance(executor, GpuExecutor) and not reference:
                executor.close()
        self._executors, self._router = {}, None

    def __init__(self, manifest: Path, name: str, checksum: str, device: int) -> None:
        self._manifest, self._checksum, self._device = manifest, checksum, device
        self.stats = EngineStats(os.fspath(manifest.parent.parent), name)
        self._users = 0
        self._router: Router | None = None
        self._executors: dict[tuple[int, bool], Executor] = {}
        self._failures: dict[object, tuple[str, str, float]] = {}
        self._loading = threading.Lock()

    def run(self, call: Call) -> bool:
        """Whether the engine answered. Raises `Fallback` instead of returning False if the setting is strict."""
        try:
            (self._router or self._load("manifest", self._read_manifest)).run(call)
        except Fallback as fallback:
            if settings.is_strict:
                raise
            count = self.stats.fallbacks[fallback.reason] = self.stats.fallbacks.get(fallback.reason, 0) + 1
            if count == 1:
                _log.warning(
                    "tftrt_dyn: %s of %s falls back to TensorFlow: %s.", self.stats.name, self.stats.model, fallback
                )
            return False
        self.stats.engine_calls += 1
        return True

    def _read_manifest(self) -> Router:
        if not self._router:
            self._entry = read_entry(self._manifest, self.stats.name, self._checksum)
            self._router = Router(self._entry, self._executor)
        return self._router

    def _executor(self, plan: int) -> Executor:
        key = plan, settings.reference is not None
        return self._executors.get(key) or self._load(key, lambda: self._make_executor(key))

    def _make_executor(self, key: tuple[int, bool]) -> Executor:
        if key not in self._executors:
            plan, folder = self._entry.plans[key[0]], self._manifest.parent
            assert plan.asset
            if settings.reference:
                self._executors[key] = settings.reference(self._entry, key[0], folder)
            elif not cuda.device_count():
                raise Fallback("no_gpu", "there is no NVIDIA GPU or driver")
            else:
                self._executors[key] = GpuExecutor(self._entry, plan, plan.asset.read(folder), self._device)
                if plan.recipe.optimistic:
                    background.submit(lambda: self._prepare(key[0] + 1))
        return self._executors[key]

    def _prepare(self, plan: int) -> None:
        """Load a plan before a call has to wait for it."""
        with _registry:
            if not self._users:
                return
            self._users += 1
        try:
            if isinstance(executor := self._executor(plan), GpuExecutor):
                executor.compile()
        finally:
            self.release()

    def _load(self, key: object, make: Callable[[], Loaded]) -> Loaded:
        """Run `make` in one thread at a time, and remember a failure so that later calls do not pay for it."""
        with self._loading:
            reason, detail, until = self._failures.get(key, ("", "", 0.0))
            if time.monotonic() >= until:
                try:
                    return make()
                except Fallback as fallback:
                    reason, detail = fallback.reason, str(fallback)
                    wait = _RETRY_SECONDS if reason == "out_of_memory" else float("inf")
                    self._failures[key] = reason, detail, time.monotonic() + wait
            raise Fallback(reason, detail)
