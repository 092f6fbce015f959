"""Send a call to the plan and profile that cover it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from tftrt_dyn.engine.manifest import EngineEntry, Plan
from tftrt_dyn.errors import Fallback, GuardFailed
from tftrt_dyn.runtime.call import Call, Shape, batch_size, host_array, split, with_batch

_CALLS_AFTER_A_MISS = 4  # So many skip the optimistic plan, as hard inputs tend to come together.


class Executor(Protocol):
    """Runs one plan: on a GPU, or as the reference."""

    def execute(self, call: Call, profile: int, values: tuple[Shape, ...]) -> None:
        """`values` holds the contents of the entry's shape inputs. Raises `Fallback` if it has no answer."""


class Route(NamedTuple):
    plan: int
    profile: int
    chunk: int | None  # The rows that the profile takes at once, if the batch has more.


class Router:
    def __init__(self, entry: EngineEntry, executor_for: Callable[[int], Executor]) -> None:
        self._entry, self._executor_for = entry, executor_for
        self._shape_inputs = entry.shape_inputs
        self._pessimism = 0
        self._route = functools.lru_cache(4096)(functools.partial(find_route, entry, self._shape_inputs))

    def values(self, call: Call) -> tuple[Shape, ...]:
        """The contents of the inputs that are shapes."""
        dtypes = self._entry.input_dtypes
        arrays = (host_array(call.pointers[at], np.dtype(dtypes[at]), call.shapes[at]) for at in self._shape_inputs)
        return tuple(tuple(array.ravel().tolist()) for array in arrays)

    def run(self, call: Call) -> None:
        values = self.values(call) if self._shape_inputs else ()
        route = self._route(call.shapes, values)
        if not self._entry.plans[route.plan].recipe.optimistic:
            return self._execute(call, route, route.plan, values)
        # Both plans must fill the same outputs.
        call = replace(call, allocate=functools.cache(call.allocate))
        self._pessimism -= 1
        if self._pessimism < 0:
            try:
                return self._execute(call, route, route.plan, values)
            except GuardFailed:
                self._pessimism = _CALLS_AFTER_A_MISS
        self._execute(call, route, route.plan + 1, values)

    def _execute(self, call: Call, route: Route, plan: int, values: tuple[Shape, ...]) -> None:
        executor = self._executor_for(plan)
        for part in split(call, self._entry, self._entry.plans[plan], route.chunk) if route.chunk else (call,):
            executor.execute(part, route.profile, values)


def find_route(
    entry: EngineEntry, shape_inputs: list[int], shapes: tuple[Shape, ...], values: tuple[Shape, ...]
) -> Route:
    by_input = dict(zip(shape_inputs, values, strict=True))
    chunked = []
    for plan_index, plan in enumerate(entry.plans):
        batch, wanted = batch_size(plan, shapes), [by_input[index] for index in plan.shape_inputs]
        if plan.recipe.per_example and batch is None and any(shape[:1] == [None] for shape in plan.recipe.shapes):
            continue
        for profile_index, profile in enumerate(plan.profiles):
            if profile.covers(shapes, wanted):
                return Route(plan_index, profile_index, None)
            if plan.recipe.per_example and batch:
                rows = _largest_batch(plan, profile_index)
                if all(profile.covers(with_batch(plan, shapes, n), wanted) for n in (rows, batch % rows or rows)):
                    chunked.append(Route(plan_index, profile_index, rows))
    if chunked:
        return chunked[0]
    ranges = "; ".join(_listed([*profile.shapes, *profile.values]) for plan in entry.plans for profile in plan.profiles)
    raise Fallback("out_of_range", f"its inputs {_listed(map(list, [*shapes, *values]))} are outside {ranges}")


def _largest_batch(plan: Plan, profile: int) -> int:
    return batch_size(plan, [allowed.max for allowed in plan.profiles[profile].shapes]) or 1


def _listed(items: Sequence[object] | map) -> str:
    return " ".join(map(str, items))
