"""Run one plan on a GPU, from any number of threads."""

from __future__ import annotations

import functools
import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from tftrt_dyn.engine.manifest import Contents, EngineEntry, Plan
from tftrt_dyn.runtime import background, memory
from tftrt_dyn.runtime.call import Call, Shape, split
from tftrt_dyn.runtime.chunks import chunk_rows
from tftrt_dyn.runtime.cuda import OnDevice
from tftrt_dyn.runtime.lanes import Lane
from tftrt_dyn.runtime.loaded_plan import LoadedPlan
from tftrt_dyn.runtime.recordings import MOST_SHAPES, Recordings

Records = Literal["in the background", "at once", "never"]


class GpuExecutor:
    """General lanes take any shape at once. Shapes that keep coming get recorded lanes, which are faster."""

    def __init__(
        self, entry: EngineEntry, plan: Plan, contents: Contents, device: int, records: Records = "in the background"
    ) -> None:
        self._entry, self._plan, self._records = entry, plan, records
        self._on_device = OnDevice(device)
        with self._on_device:
            loaded = LoadedPlan(entry, plan, contents, device)
        self._loaded: LoadedPlan | None = loaded
        self._recordings = Recordings(loaded, enabled=records != "never")
        self._general: dict[tuple[int, int | None], list[Lane]] = defaultdict(list)
        self._chunk_rows = functools.lru_cache(MOST_SHAPES)(
            lambda profile, shapes: chunk_rows(entry, plan, plan.profiles[profile], shapes)
        )
        self._is_cold = records == "in the background"
        self._warming, self._closing = threading.Lock(), threading.Lock()

    def execute(self, call: Call, profile: int, values: tuple[Shape, ...]) -> None:
        with self._on_device:
            if self._is_cold and self._warming.acquire(blocking=False):
                self._is_cold = False
                self._warm_up(call, profile, values)
            running = []
            try:
                for part in self._parts(call, profile, call.stream):
                    lane, home = self._take(part, profile, values)
                    running.append((lane, home, part))
                    lane.stage(part, values)
                for lane, _, part in running:
                    lane.start(part, values)
                for lane, _, part in running:
                    lane.finish(part)
            except BaseException:
                for lane, _, _ in running:
                    lane.drain()
                raise
            finally:
                for lane, home, _ in running:
                    home.append(lane)

    def compile(self) -> None:
        """Compile the kernels that take any shape, before a call has to wait for them."""
        with self._closing, self._on_device:
            for profile in range(len(self._plan.profiles)):
                if self._loaded:
                    self._loaded.create_context(profile, 0, specialise=False)

    def close(self) -> None:
        """Free everything. No call may be running."""
        self._recordings.close()
        with self._closing, self._on_device:
            for lane in (lane for lanes in self._general.values() for lane in lanes):
                lane.close()
            self._general.clear()
            self._loaded = None

    def _parts(self, call: Call, profile: int, stream: int | None) -> Iterable[Call]:
        rows = self._chunk_rows(profile, call.shapes) if stream is None else None
        return split(call, self._entry, self._plan, rows) if rows else (call,)

    def _take(self, call: Call, profile: int, values: tuple[Shape, ...]) -> tuple[Lane, list[Lane]]:
        """A lane that nobody else has, and the list to return it to."""
        traffic = self._recordings.traffic(call.shapes, values, profile, call.stream)
        if self._records == "at once" and not traffic.idle:
            self._recordings.add(traffic, call, wait=True)
        try:
            return traffic.idle.pop(), traffic.idle
        except IndexError:
            if self._recordings.wants(traffic):
                self._recordings.add(traffic, memory.snapshot(call, self._entry))
        general = self._general[profile, call.stream]
        try:
            return general.pop(), general
        except IndexError:
            assert self._loaded
            return Lane(self._loaded, profile, call.stream), general

    def _warm_up(self, first: Call, profile: int, values: tuple[Shape, ...]) -> None:
        """Record the sample shapes: now if the first call has one of them, and the others in the background."""

        def record(example: Call, wait: bool) -> None:
            for part in self._parts(example, profile, first.stream):
                traffic = self._recordings.traffic(part.shapes, values, profile, first.stream)
                if self._recordings.has_room(traffic):
                    self._recordings.add(traffic, part, wait)

        samples = [tuple(map(tuple, each)) for each in self._entry.sample_shapes]
        if first.shapes in samples:
            record(memory.snapshot(first, self._entry), wait=True)
        background.submit(self.compile)
        # Zeros could keep a loop running for ever, and say nothing of shape inputs.
        for shapes in () if self._plan.has_control_flow or values else samples:
            if shapes != first.shapes and self._plan.profiles[profile].covers(shapes, ()):
                record(memory.zeros(shapes, self._entry), wait=False)
