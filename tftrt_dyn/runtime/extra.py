"""A plan that was built at run time for other shapes, and that may be dropped while calls run."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tftrt_dyn.engine.manifest import Plan
from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import locks
from tftrt_dyn.runtime.call import Call, Shape
from tftrt_dyn.runtime.gpu import GpuExecutor
from tftrt_dyn.runtime.router import Executor


def close(executor: Executor) -> None:
    if isinstance(executor, GpuExecutor):
        executor.close()


def load_all(loaders: Sequence[Callable[[], Executor]]) -> list[Executor]:
    """With their kernels compiled, so that no call waits for that."""
    executors: list[Executor] = []
    try:
        for load in loaders:
            executors.append(executor := load())
            if isinstance(executor, GpuExecutor):
                executor.compile()
    except Fallback:
        for executor in executors:
            close(executor)
        raise
    return executors


class ExtraPlan:
    def __init__(self, plans: Sequence[Plan], executors: Sequence[Executor]) -> None:
        """`plans` is the plan, after its optimistic twin if it has one."""
        self.plans, self._inner = plans, executors
        self.last_used = time.monotonic()
        self._running: set[int] = set()
        self._changed = threading.Condition(locks.new())

    @property
    def executors(self) -> list[Executor]:
        return [_Door(self, index) for index in range(len(self.plans))]

    def execute(self, index: int, call: Call, profile: int, values: tuple[Shape, ...]) -> None:
        try:
            with self._changed:
                if not self._inner:
                    raise Fallback("out_of_range", "the plan for its shapes has just given way to another")
                executor, self.last_used = self._inner[index], time.monotonic()
                self._running.add(id(call))
            executor.execute(call, profile, values)
            self._leave(call)
        except BaseException:  # Unlike `finally`, this also covers an interrupt while leaving.
            self._leave(call)
            raise

    def _leave(self, call: Call) -> None:
        with self._changed:
            self._running.discard(id(call))
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            executors, self._inner = self._inner, []
            self._changed.wait_for(lambda: not self._running)
        for executor in executors:
            close(executor)


class _Door(NamedTuple):
    owner: ExtraPlan
    position: int

    def execute(self, call: Call, profile: int, values: tuple[Shape, ...]) -> None:
        self.owner.execute(self.position, call, profile, values)
