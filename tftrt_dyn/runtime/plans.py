"""An engine's plans on one device: the model's own, and those that were built at run time."""

from __future__ import annotations

import functools
import time
from dataclasses import replace
from pathlib import Path

from tftrt_dyn.engine.manifest import EngineEntry, Plan
from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import background, cuda, memory, once
from tftrt_dyn.runtime.call import Call, Shape
from tftrt_dyn.runtime.demand import Demand, proposals
from tftrt_dyn.runtime.extra import ExtraPlan, close, load_all
from tftrt_dyn.runtime.gpu import GpuExecutor
from tftrt_dyn.runtime.once import Once
from tftrt_dyn.runtime.router import Executor, Router, find_route
from tftrt_dyn.runtime.settings import Order, Reference, settings

MISSES_BEFORE_BUILDING = 3
IDLE_SECONDS = 60  # An extra plan gives way to another only after this long unused.


class Plans:
    """Only the background thread adds, removes and closes plans that were built at run time."""

    def __init__(self, entry: EngineEntry, folder: Path, device: int, reference: Reference | None) -> None:
        self._entry, self._folder, self._device, self._reference = entry, folder, device, reference
        self._executors: Once[int, Executor] = Once()
        self._replaced: set[int] = set()
        self._extras: list[ExtraPlan] = []
        self._demand = Demand()
        self._starved: dict[tuple[Shape, ...], float] = {}  # Until when these shapes are not tried.
        self.is_dropped = False
        self._reroute()

    @property
    def built_count(self) -> int:
        return len(self._replaced) + len(self._extras)

    def run(self, call: Call, may_build: bool) -> None:
        if self._starved and time.monotonic() < self._starved.get(call.shapes, 0):
            raise Fallback("out_of_memory", "a recent call with these shapes found no room on the GPU")
        try:
            self._router.run(call)
        except Fallback as fallback:
            if fallback.reason == "out_of_memory":  # Finding that out can take seconds.
                now = time.monotonic()
                recent = {shapes: until for shapes, until in self._starved.items() if until > now}
                self._starved = recent | {call.shapes: now + once.RETRY_SECONDS}
            can_build = self._entry.build_at_runtime and settings.build and (self._reference or cuda.device_count())
            if may_build and can_build:
                self._consider_building(call, fallback.reason)
            raise

    def close(self) -> None:
        """No call may be running."""
        for executor in self._executors.made.values():
            close(executor)
        for extra in self._extras:
            extra.close()
        self._executors, self._extras = Once(), []
        del self._router

    def _reroute(self) -> None:
        own = len(self._entry.plans)
        plans = [*self._entry.plans, *(plan for extra in self._extras for plan in extra.plans)]
        added = [executor for extra in self._extras for executor in extra.executors]

        def executor(index: int) -> Executor:
            return added[index - own] if index >= own else self._executors.made.get(index) or self._own(index)

        self._router = Router(replace(self._entry, plans=plans), executor)

    def _own(self, index: int) -> Executor:
        return self._executors.get(index, functools.partial(self._load, index))

    def _load(self, index: int) -> Executor:
        plan = self._entry.plans[index]
        if self._reference:
            return self._reference(self._entry, index, self._folder)
        if not cuda.device_count():
            raise Fallback("no_gpu", "there is no NVIDIA GPU or driver")
        contents, bucketed = plan.read(self._folder)
        executor = GpuExecutor(self._entry, plan, contents, self._device, bucketed=bucketed)
        if plan.recipe.optimistic:
            background.submit(functools.partial(self._prepare, index + 1))
        return executor

    def _prepare(self, index: int) -> None:
        """Load a plan before a call has to wait for it."""
        if not self.is_dropped and isinstance(executor := self._own(index), GpuExecutor):
            executor.compile()

    def _consider_building(self, call: Call, reason: str) -> None:
        if any(0 in shape for shape in call.shapes):  # Empty tensors prove nothing of a new plan.
            return
        values = self._router.values(call)
        if reason in ("damaged", "stale", "load_failed"):
            index = find_route(self._entry, self._entry.shape_inputs, call.shapes, values).plan
            index += self._entry.plans[index].recipe.optimistic
            if index not in self._replaced and self._demand.note([index], 1) is not None:
                self._order(index, self._entry.plans[index], call, index)
        elif reason == "out_of_range" and self._has_room():
            self._order_extra(call, values)

    def _order_extra(self, call: Call, values: tuple[Shape, ...]) -> None:
        wanted = {
            str((plan.recipe.shapes, plan.profiles)): plan for plan in proposals(self._entry, call.shapes, values)
        }
        if key := self._demand.note(wanted, MISSES_BEFORE_BUILDING):
            self._order(key, wanted[key], call, None)

    def _has_room(self) -> bool:
        extras = self._extras
        is_idle = (time.monotonic() - extra.last_used > IDLE_SECONDS for extra in extras)
        return len(extras) < self._entry.max_runtime_plans or any(is_idle)

    def _order(self, key: object, wanted: Plan, call: Call, replacing: int | None) -> None:
        with self._demand.attempt(key, self._entry.name, ends=False):
            inputs = memory.snapshot(call, self._entry).owner
            assert isinstance(inputs, list)
            order = Order(self._entry, self._folder, wanted, inputs, self._device, self._reference is not None)
            background.submit(functools.partial(self._build, key, order, replacing))

    def _build(self, key: object, order: Order, replacing: int | None) -> None:
        with self._demand.attempt(key, self._entry.name):
            # Calls that missed just before a plan arrived may ask for it again.
            is_there = any(extra.plans[-1].profiles == order.wanted.profiles for extra in self._extras)
            if self.is_dropped or is_there or not settings.build:
                return
            plans, loaders = zip(*settings.build(order), strict=True)
            if replacing is None:
                self._make_room()
                self._extras = [*self._extras, ExtraPlan(plans, load_all(loaders))]
                self._reroute()
                return
            executors = load_all(loaders)
            # A plan of the pair that did load stays, as calls may be running in it.
            self._executors.made.setdefault(replacing, executors[-1])
            if replacing and self._entry.plans[replacing - 1].recipe.optimistic:
                self._executors.made.setdefault(replacing - 1, executors[0])
            self._replaced.add(replacing)
            for executor in executors:
                if executor not in self._executors.made.values():
                    close(executor)

    def _make_room(self) -> None:
        if len(self._extras) >= self._entry.max_runtime_plans:
            oldest, *self._extras = sorted(self._extras, key=lambda extra: extra.last_used)
            self._reroute()
            oldest.close()
