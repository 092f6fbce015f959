"""Run one plan on a GPU, from any number of threads."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from tftrt_dyn.engine.manifest import Contents, EngineEntry, Plan
from tftrt_dyn.runtime import background, memory
from tftrt_dyn.runtime.call import Call, Shape, split
from tftrt_dyn.runtime.chunks import chunk_rows
from tftrt_dyn.runtime.cuda import OnDevice
from tftrt_dyn.runtime.general import GeneralLanes
from tftrt_dyn.runtime.lanes import Lane
from tftrt_dyn.runtime.loaded_plan import LoadedPlan
from tftrt_dyn.runtime.loan import Loan
from tftrt_dyn.runtime.recordings import MOST_SHAPES, Recordings, Traffic
from tftrt_dyn.runtime.turnstile import Turnstile

Records = Literal["in the background", "at once", "never"]


class GpuExecutor:
    """General lanes take any shape, on the bucketed plan if there is one. Shapes that keep coming get faster lanes."""

    def __init__(
        self,
        entry: EngineEntry,
        plan: Plan,
        contents: Contents,
        device: int,
        records: Records = "in the background",
        bucketed: Contents | None = None,
    ) -> None:
        self._entry, self._plan, self._records = entry, plan, records
        self._on_device, self._turnstile = OnDevice(device), Turnstile()
        with self._on_device:
            loaded = LoadedPlan(entry, plan, contents, device)
            rounded = replace(plan, asset=plan.bucketed, exact_shapes=[])
            general = LoadedPlan(entry, rounded, bucketed, device) if bucketed else loaded
        self._for_any_shape: LoadedPlan | None = general
        self._recordings = Recordings(loaded, enabled=records != "never", needs_graph=not bucketed)
        self._general: dict[tuple[int, int | None], GeneralLanes] = {}
        self._chunk_rows = functools.lru_cache(MOST_SHAPES)(
            lambda profile, shapes: chunk_rows(entry, plan, plan.profiles[profile], shapes)
        )
        self._is_cold = records == "in the background"
        self._warming, self._closing = threading.Lock(), threading.Lock()

    def execute(self, call: Call, profile: int, values: tuple[Shape, ...]) -> None:
        with self._turnstile, self._on_device:
            if self._is_cold and self._warming.acquire(blocking=False):
                self._is_cold = False
                self._run_first(call, profile, values)
            else:
                self._run(call, profile, values)

    def compile(self) -> None:
        """Compile the kernels that take any shape, before a call has to wait for them."""
        with self._closing, self._on_device:
            for profile in range(len(self._plan.profiles)):
                if self._for_any_shape:
                    self._for_any_shape.compile(profile)

    def close(self) -> None:
        """Free everything. No call may be running."""
        with self._on_device:
            self._recordings.close()
            with self._closing:
                while self._general:
                    self._general.popitem()[1].close()
                self._for_any_shape = None

    def _run(self, call: Call, profile: int, values: tuple[Shape, ...]) -> None:
        loan = Loan()
        try:
            parts = self._borrow(loan, call, profile, values)
            running = list(zip(loan.lanes, parts, strict=True))
            for lane, part in running:
                lane.stage(part, values)
            for lane, part in running:
                lane.start(part, values)
            for lane, part in running:
                lane.finish(part)
            loan.end()
        except BaseException:
            for lane in filter(None, loan.lanes):
                lane.drain()
            loan.end()
            raise

    def _parts(
        self, call: Call, profile: int, values: tuple[Shape, ...], stream: int | None
    ) -> tuple[list[Call], list[Traffic]]:
        """The parts in which recorded lanes would take a call."""
        rows = self._chunk_rows(profile, call.shapes) if stream is None else None
        parts = list(split(call, self._entry, self._plan, rows)) if rows else [call]
        return parts, [self._recordings.traffic(part.shapes, values, profile, stream) for part in parts]

    def _borrow(self, loan: Loan, call: Call, profile: int, values: tuple[Shape, ...]) -> list[Call]:
        """The parts of a call, each of which gets a lane that nobody else has."""
        parts, wanted = self._parts(call, profile, values, call.stream)
        if self._recordings.lend(loan, wanted, wait=False):
            return parts
        if self._records == "at once":
            self._record(parts, wanted, wait=True)
        for traffic, part in dict(zip(wanted, parts, strict=True)).items():
            needed = wanted.count(traffic)
            if len(traffic.idle) < needed and (count := self._recordings.due(traffic, needed)):
                self._recordings.add(traffic, memory.snapshot(part, self._entry), count)
        if self._recordings.lend(loan, wanted, wait=True):
            return parts
        if (key := (profile, call.stream)) not in self._general:
            assert self._for_any_shape
            self._general.setdefault(key, GeneralLanes(functools.partial(Lane, self._for_any_shape, *key)))
        self._general[key].lend(loan)
        return [call]

    def _record(self, parts: Sequence[Call], wanted: Sequence[Traffic], wait: bool) -> None:
        """Make the recordings that these parts, which have host tensors, still lack."""
        for traffic, part in dict(zip(wanted, parts, strict=True)).items():
            count = wanted.count(traffic) - traffic.ordered
            if count > 0 and self._recordings.has_room(traffic, count):
                self._recordings.add(traffic, part, count, wait)

    def _run_first(self, first: Call, profile: int, values: tuple[Shape, ...]) -> None:
        """Also record the sample shapes: that of this call before it, and the others after it in the background."""

        def record(example: Call, wait: bool) -> None:
            self._record(*self._parts(example, profile, values, first.stream), wait)

        samples = [tuple(map(tuple, each)) for each in self._entry.sample_shapes]
        if first.shapes in samples:
            record(memory.snapshot(first, self._entry), wait=True)
        try:
            self._run(first, profile, values)
        finally:
            # Zeros could keep a loop running for ever, and say nothing of shape inputs.
            for shapes in () if self._plan.has_control_flow or values else samples:
                if shapes != first.shapes and self._plan.profiles[profile].covers(shapes, ()):
                    record(memory.zeros(shapes, self._entry), wait=False)
            background.submit(self.compile)
