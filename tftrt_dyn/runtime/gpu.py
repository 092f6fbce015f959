"""Run one plan on a GPU, from any number of threads."""

from __future__ import annotations

import math
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from tftrt_dyn.engine.manifest import EngineEntry, Plan
from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import background, memory
from tftrt_dyn.runtime.call import Call, Shape, batch_size, split, with_batch
from tftrt_dyn.runtime.cuda import OnDevice
from tftrt_dyn.runtime.lanes import Lane
from tftrt_dyn.runtime.loaded_plan import LoadedPlan

CALLS_BEFORE_RECORDING = 3
MOST_RECORDINGS, MOST_RECORDINGS_OF_A_SHAPE, MOST_RECORDED_BYTES = 32, 8, 4 << 30
IDLE_SECONDS = 30  # A recording gives way to another shape's only after this long unused.
MOST_SHAPES = 4096
CHUNK_BYTES, MOST_CHUNKS = 3 << 20, 4  # A host batch is split so that one part's copy overlaps another's compute.


@dataclass(slots=True)
class Traffic:
    """What is known of the calls with one set of input shapes."""

    chunk: int | None  # The rows in each part, if such calls are split.
    misses: int = 0  # Calls that found no idle recording, since the last one was asked for.
    idle: list[Lane] = field(default_factory=list)
    recordings: int = 0  # Idle, busy, or being made.
    last_used: float = 0.0


class GpuExecutor:
    """General lanes take any shape at once. Shapes that keep coming get recorded lanes, made in the background."""

    def __init__(self, entry: EngineEntry, plan: Plan, contents: bytes, device: int, records: bool = True) -> None:
        self._entry, self._plan, self._records = entry, plan, records
        self._on_device = OnDevice(device)
        with self._on_device:
            self._loaded: LoadedPlan | None = LoadedPlan(entry, plan, contents, device)
        self._general: dict[tuple[int, int | None], list[Lane]] = defaultdict(list)
        self._traffic: dict[tuple, Traffic] = {}
        self._recorded: list[Lane] = []
        self._unwarmed, self._recording = threading.Lock(), threading.Lock()

    def execute(self, call: Call, profile: int, values: tuple[Shape, ...]) -> None:
        with self._on_device:
            if self._records and not self._unwarmed.locked() and self._unwarmed.acquire(blocking=False):
                self._warm_up(call, profile, values)
            traffic = self._traffic_of(call, profile, values)
            parts = split(call, self._entry, self._plan, traffic.chunk) if traffic.chunk else (call,)
            running = []
            try:
                for part in parts:
                    lane, home = self._take(part, profile, values, None if traffic.chunk else traffic)
                    running.append((lane, home, part))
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
        """Compile the kernels that take any shape."""
        with self._on_device:
            assert self._loaded
            self._loaded.create_context(specialise=False)

    def close(self) -> None:
        """Free everything. No call may be running."""
        self._records = False
        with self._recording, self._on_device:
            for lane in [*self._recorded, *(lane for lanes in self._general.values() for lane in lanes)]:
                lane.close()
            self._recorded, self._traffic, self._loaded = [], {}, None
            self._general.clear()

    def _traffic_of(self, call: Call, profile: int, values: tuple[Shape, ...]) -> Traffic:
        key = call.shapes, values, profile, call.stream
        if (traffic := self._traffic.get(key)) is None:
            if len(self._traffic) >= MOST_SHAPES:
                self._traffic = {key: each for key, each in list(self._traffic.items()) if each.recordings}
            traffic = self._traffic.setdefault(key, Traffic(self._chunk_rows(call, profile, values)))
        return traffic

    def _chunk_rows(self, call: Call, profile: int, values: tuple[Shape, ...]) -> int | None:
        batch = batch_size(self._plan, call.shapes)
        if call.stream is not None or not batch or values or not all(self._entry.batched_outputs or [False]):
            return None
        dtypes = self._entry.input_dtypes
        size = sum(
            math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in zip(call.shapes, dtypes, strict=True)
        )
        rows = -(-batch // max(1, min(MOST_CHUNKS, size // CHUNK_BYTES)))
        covers = self._plan.profiles[profile].covers
        fits = all(covers(with_batch(self._plan, call.shapes, count), ()) for count in (rows, batch % rows or rows))
        return rows if fits and rows < batch else None

    def _take(
        self, call: Call, profile: int, values: tuple[Shape, ...], traffic: Traffic | None
    ) -> tuple[Lane, list[Lane]]:
        """A lane that nobody else has, and the list to return it to."""
        traffic = traffic or self._traffic_of(call, profile, values)
        traffic.last_used = time.monotonic()
        try:
            return traffic.idle.pop(), traffic.idle
        except IndexError:
            traffic.misses += 1
        if traffic.misses >= CALLS_BEFORE_RECORDING * (1 + traffic.recordings) and self._has_room(traffic):
            self._ask_for_recording(traffic, memory.snapshot(call, self._entry), call.stream, profile, values)
        general = self._general[profile, call.stream]
        try:
            return general.pop(), general
        except IndexError:
            assert self._loaded
            return Lane(self._loaded, profile, call.stream), general

    def _warm_up(self, first: Call, profile: int, values: tuple[Shape, ...]) -> None:
        """Record the sample shapes: now if the first call has one of them, and the others in the background."""
        for shapes in (tuple(map(tuple, each)) for each in self._entry.sample_shapes):
            is_first = shapes == first.shapes
            # Zeros could keep a loop running for ever, and say nothing of shape inputs.
            blind = not self._plan.has_control_flow and not values and self._plan.profiles[profile].covers(shapes, ())
            if is_first or blind:
                call = memory.snapshot(first, self._entry) if is_first else memory.zeros(shapes, self._entry)
                chunk = self._chunk_rows(call, profile, values) if first.stream is None else None
                for part in split(call, self._entry, self._plan, chunk) if chunk else (call,):
                    traffic = self._traffic_of(Call(part.shapes, (), part.allocate, first.stream), profile, values)
                    if self._has_room(traffic):
                        self._ask_for_recording(traffic, part, first.stream, profile, values, wait=is_first)

    def _has_room(self, traffic: Traffic) -> bool:
        if not self._records or traffic.recordings >= MOST_RECORDINGS_OF_A_SHAPE:
            return False
        everyone = list(self._traffic.values())
        is_full = sum(each.recordings for each in everyone) >= MOST_RECORDINGS
        if not is_full and sum(lane.size for lane in self._recorded) < MOST_RECORDED_BYTES:
            return True
        traffic.misses = 0
        if any(each.idle and time.monotonic() - each.last_used > IDLE_SECONDS for each in everyone):
            background.submit(self._evict)
        return False

    def _ask_for_recording(
        self,
        traffic: Traffic,
        call: Call,
        stream: int | None,
        profile: int,
        values: tuple[Shape, ...],
        wait: bool = False,
    ) -> None:
        traffic.recordings, traffic.misses = traffic.recordings + 1, 0

        def record() -> None:
            with self._recording, self._on_device:
                if self._loaded and self._records:
                    lane = None
                    try:
                        lane = Lane(self._loaded, profile, stream, specialise=True)
                        lane.record(call, values)
                    except Fallback as failure:  # General lanes go on serving this shape, for a long while.
                        self._records &= failure.reason != "not_capturable"
                        traffic.recordings, traffic.misses = traffic.recordings - 1, -10_000
                        if lane:
                            lane.close()
                        return
                    self._recorded.append(lane)
                    traffic.idle.append(lane)
                    traffic.misses, traffic.last_used = 0, time.monotonic()
            background.submit(self._save_kernels)

        record() if wait else background.submit(record)

    def _evict(self) -> None:
        with self._recording, self._on_device:
            for traffic in list(self._traffic.values()):
                while traffic.idle and time.monotonic() - traffic.last_used > IDLE_SECONDS:
                    try:
                        lane = traffic.idle.pop()
                    except IndexError:
                        break
                    traffic.recordings -= 1
                    self._recorded.remove(lane)
                    lane.close()

    def _save_kernels(self) -> None:
        with self._recording, self._on_device:
            if self._loaded:
                self._loaded.save_specialised_kernels()
