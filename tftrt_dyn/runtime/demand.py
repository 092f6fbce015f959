"""Which plan to build at run time, and when."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tftrt_dyn.engine.manifest import EngineEntry, Plan, Profile
from tftrt_dyn.errors import Fallback
from tftrt_dyn.options import LARGEST_DIM, Range, ShapeRange, ValueRange
from tftrt_dyn.runtime.call import Shape

MOST_FAILURES = 16  # Then an engine builds no more.
RETRY_SECONDS = 10  # After a failure that may pass.
_MOST_COUNTED = 1024


class Demand:
    """Counts the calls that a plan would have answered. One plan is on order at a time."""

    def __init__(self) -> None:
        self._misses: dict[object, int] = {}
        self._hopeless: set[object] = set()
        self._failures = 0
        self._is_busy = False
        self._not_before = 0.0
        self._lock = threading.Lock()

    def note[Key](self, keys: Iterable[Key], misses: int) -> Key | None:
        """Count a call for the first of `keys` that may build. If that key is returned, `attempt` must follow."""
        with self._lock:
            key = next((key for key in keys if key not in self._hopeless), None)
            if key is None or self._failures >= MOST_FAILURES:
                return None
            if len(self._misses) >= _MOST_COUNTED:
                self._misses.clear()
            self._misses[key] = self._misses.get(key, 0) + 1
            if self._misses[key] < misses or self._is_busy or time.monotonic() < self._not_before:
                return None
            self._is_busy = True
            return key

    @contextlib.contextmanager
    def attempt(self, key: object, engine: str, ends: bool = True) -> Iterator[None]:
        """A step of the work on `key`. Its failure is logged, and ends the work, as does the last step."""
        try:
            yield
        except Exception as error:
            ends = True
            self._failures += 1
            if isinstance(error, Fallback):
                self._not_before = time.monotonic() + RETRY_SECONDS
            else:
                self._hopeless.add(key)
            logging.getLogger("tftrt_dyn").warning("tftrt_dyn: %s got no new plan: %s.", engine, str(error))
        if ends:
            with self._lock:
                self._misses.pop(key, None)
                self._is_busy = False


def proposals(entry: EngineEntry, shapes: Sequence[Shape], values: Sequence[Shape]) -> list[Plan]:
    """Plans that would cover a call: one with room for its neighbours, and then one for this call alone.

    Dims that the mode fixed stay fixed, at the call's sizes. Others go up to a power of two, so that like calls,
    and later processes, ask for the same plan.
    """
    base = entry.plans[-1]
    by_input = dict(zip(entry.shape_inputs, values, strict=True))
    held = [by_input[index] for index in base.shape_inputs]
    known = [
        old if len(old) == len(shape) else list(shape) for old, shape in zip(base.recipe.shapes, shapes, strict=True)
    ]
    declared = [
        [None if was is None else size for was, size in zip(old, shape, strict=True)]
        for old, shape in zip(known, shapes, strict=True)
    ]
    ranges = base.profiles[0]
    wide = Profile(
        [
            _around(ShapeRange, shape, old, [size is None for size in dims], base.recipe.per_example)
            for shape, old, dims in zip(shapes, ranges.shapes, declared, strict=True)
        ],
        [_around(ValueRange, point, old, [True] * len(point)) for point, old in zip(held, ranges.values, strict=True)],
    )
    exact = Profile(list(map(ShapeRange, shapes)), list(map(ValueRange, held)))
    recipe = replace(base.recipe, shapes=declared)
    return [replace(base, recipe=recipe, profiles=[profile], asset=None) for profile in (wide, exact)]


def _around[Kind: Range](
    kind: type[Kind], point: Shape, old: Range, free: Sequence[bool], in_chunks: bool = False
) -> Kind:
    if len(point) != len(old.min):
        return kind(point)
    bounds = []
    for axis, (size, low, high) in enumerate(zip(point, old.min, old.max, strict=True)):
        rounded = max(size, min(1 << (size - 1).bit_length(), LARGEST_DIM)) if size > 0 else size
        if not free[axis]:
            bounds.append((size, size, size))
        elif in_chunks and not axis:
            bounds.append((low, old.opt[0], high))
        else:
            top = rounded if size > high else min(rounded, high)
            bounds.append((min(low, size), top, top))
    return kind(*zip(*bounds, strict=True)) if bounds else kind(point)
