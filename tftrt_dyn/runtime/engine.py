"""A loaded engine: who shares it, its counters, and the decision to leave a call to TensorFlow."""

from __future__ import annotations

import functools
import logging
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from tftrt_dyn.engine.manifest import read_entry
from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import background, locks
from tftrt_dyn.runtime.call import Call
from tftrt_dyn.runtime.once import Once
from tftrt_dyn.runtime.plans import Plans
from tftrt_dyn.runtime.settings import Reference, settings


@dataclass
class EngineStats:
    model: str
    name: str
    engine_calls: int = 0
    fallbacks: dict[str, int] = field(default_factory=dict)
    runtime_plans: int = 0  # Those in use that were built at run time, by this process or an earlier one.


Key = tuple[str, str, int]  # The manifest's path, the entry's checksum and the device.
_engines: dict[Key, Engine] = {}
_registry = locks.new()  # Reentrant: garbage collection can drop a kernel while this thread holds it.


def absolute(manifest: bytes) -> str:
    return os.fspath(Path(os.fsdecode(manifest)).absolute())


def stats() -> list[EngineStats]:
    """One record for each loaded engine. An engine loads at its first call, and goes when its model is dropped."""
    with _registry:
        return [engine.snapshot() for engine in list(_engines.values())]


def set_strict(strict: bool | None = True) -> None:
    """Make a call that an engine cannot answer raise. With None, the environment variables decide."""
    settings.strict = strict


class Engine:
    """Shared by the kernels of one engine op, as TensorFlow makes one for each signature and placement."""

    @staticmethod
    def acquire(key: Key, name: str, user: int) -> Engine:
        fresh = Engine(key, name)
        with _registry:
            engine = _engines.setdefault(key, fresh)
            engine._users.add(user)
            return engine

    @staticmethod
    def acquire_if_loaded(key: Key, user: int) -> Engine | None:
        with _registry:
            if engine := _engines.get(key):
                engine._users.add(user)
            return engine

    @staticmethod
    def release(key: Key, user: int) -> None:
        """An interrupted call does not know how far it got, so this does nothing for a user that holds no engine."""
        with _registry:
            if not (engine := _engines.get(key)):
                return
            engine._users.discard(user)
            if engine._users:
                return
            del _engines[key]
        # Not here: garbage collection can drop a model on a thread that holds one of its executors' locks.
        for plans in engine._plans.made.values():
            plans.is_dropped = True
            background.submit(plans.close)

    def __init__(self, key: Key, name: str) -> None:
        self.key = key
        self._stats = EngineStats(os.fspath(Path(key[0]).parent.parent), name)
        self._users: set[int] = set()
        self._plans: Once[Reference | None, Plans] = Once()

    def snapshot(self) -> EngineStats:
        built = sum(plans.built_count for plans in list(self._plans.made.values()))
        return replace(self._stats, fallbacks=dict(self._stats.fallbacks), runtime_plans=built)

    def run(self, call: Call) -> bool:
        """Whether the engine answered. Raises `Fallback` instead of returning False if the setting is strict."""
        reference = settings.reference
        try:
            plans = self._plans.made.get(reference) or self._plans.get(
                reference, functools.partial(self._open, reference)
            )
            plans.run(call, may_build=True)
        except Fallback as fallback:
            if settings.is_strict:
                raise
            self._count(fallback)
            return False
        self._stats.engine_calls += 1
        return True

    def attempt(self, call: Call) -> bool:
        """Whether the engine answered. If not, the call leaves no trace, since it will come again through `run`."""
        if not (plans := self._plans.made.get(settings.reference)):
            return False
        try:
            plans.run(call, may_build=False)
        except Fallback:
            return False
        self._stats.engine_calls += 1
        return True

    def _open(self, reference: Reference | None) -> Plans:
        manifest, checksum, device = self.key
        return Plans(read_entry(Path(manifest), self._stats.name, checksum), Path(manifest).parent, device, reference)

    def _count(self, fallback: Fallback) -> None:
        record = self._stats
        with _registry:
            count = record.fallbacks[fallback.reason] = record.fallbacks.get(fallback.reason, 0) + 1
        if count == 1:
            # As text: a handler that kept the exception would keep the call's frames, and so the engine.
            logging.getLogger("tftrt_dyn").warning(
                "tftrt_dyn: %s of %s falls back to TensorFlow: %s.", record.name, record.model, str(fallback)
            )
