"""Which shapes get a recorded lane: kernels compiled for them, in a CUDA graph. All within bounded memory."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, field

from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import background
from tftrt_dyn.runtime.call import Call, Shape
from tftrt_dyn.runtime.cuda import OnDevice
from tftrt_dyn.runtime.lanes import Lane
from tftrt_dyn.runtime.loaded_plan import LoadedPlan

CALLS_BEFORE_RECORDING = 3
MOST_RECORDINGS, MOST_RECORDINGS_OF_A_SHAPE, MOST_RECORDED_BYTES = 32, 8, 4 << 30
IDLE_SECONDS = 30  # A recording gives way to another shape's only after this long unused.
MOST_SHAPES = 4096
_CALLS_AFTER_A_FAILURE = 10_000


@dataclass(slots=True)
class Traffic:
    """What is known of the calls with one set of input shapes, on one stream."""

    values: tuple[Shape, ...]
    profile: int
    stream: int | None
    misses: int = 0  # Calls that found no idle recording, since the last one was asked for.
    idle: list[Lane] = field(default_factory=list)
    recordings: int = 0  # Idle, busy, or being made.
    last_used: float = 0.0

    @property
    def is_stale(self) -> bool:
        return bool(self.idle) and time.monotonic() - self.last_used > IDLE_SECONDS


class Recordings:
    def __init__(self, loaded: LoadedPlan, enabled: bool) -> None:
        self._loaded: LoadedPlan | None = loaded
        self._enabled, self._on_device = enabled, OnDevice(loaded.device)
        self._traffic: dict[tuple, Traffic] = {}
        self._lanes: list[Lane] = []
        self._recording = threading.Lock()

    def traffic(
        self, shapes: tuple[Shape, ...], values: tuple[Shape, ...], profile: int, stream: int | None
    ) -> Traffic:
        key = shapes, values, profile, stream
        if (traffic := self._traffic.get(key)) is None:
            if len(self._traffic) >= MOST_SHAPES:
                self._traffic = {key: each for key, each in list(self._traffic.items()) if each.recordings}
            traffic = self._traffic.setdefault(key, Traffic(values, profile, stream))
        traffic.last_used = time.monotonic()
        return traffic

    def wants(self, traffic: Traffic) -> bool:
        """Count a call that found no idle recording, and tell whether another is due."""
        traffic.misses += 1
        return traffic.misses >= CALLS_BEFORE_RECORDING * (1 + traffic.recordings) and self.has_room(traffic)

    def has_room(self, traffic: Traffic) -> bool:
        if not self._enabled or traffic.recordings >= MOST_RECORDINGS_OF_A_SHAPE:
            return False
        everyone = list(self._traffic.values())
        is_full = sum(each.recordings for each in everyone) >= MOST_RECORDINGS
        if not is_full and sum(lane.size for lane in self._lanes) < MOST_RECORDED_BYTES:
            return True
        traffic.misses = 0
        if any(each.is_stale for each in everyone):
            background.submit(self._evict)
        return False

    def add(self, traffic: Traffic, example: Call, wait: bool = False) -> None:
        """`example` has host tensors, which outlive the call that they came from."""
        traffic.recordings, traffic.misses = traffic.recordings + 1, 0
        if wait:
            self._record(traffic, example)
        else:
            background.submit(lambda: self._record(traffic, example))

    def close(self) -> None:
        self._enabled = False
        with self._recording, self._on_device:
            for lane in self._lanes:
                lane.close()
            self._lanes, self._traffic, self._loaded = [], {}, None

    def _record(self, traffic: Traffic, example: Call) -> None:
        with self._recording, self._on_device:
            if not self._loaded:
                return
            lane, profile = None, self._loaded.plan.best_profile(example.shapes, traffic.profile)
            try:
                lane = Lane(self._loaded, profile, traffic.stream, specialise=True)
                lane.record(example, traffic.values)
            except Fallback as failure:  # General lanes go on serving this shape.
                self._enabled &= failure.reason != "not_capturable"
                traffic.recordings, traffic.misses = traffic.recordings - 1, -_CALLS_AFTER_A_FAILURE
                if lane:
                    lane.close()
                return
            self._lanes.append(lane)
            traffic.idle.append(lane)
            traffic.misses, traffic.last_used = 0, time.monotonic()
            self._loaded.save_specialised_kernels()

    def _evict(self) -> None:
        with self._recording, self._on_device:
            for traffic in list(self._traffic.values()):
                while traffic.is_stale:
                    try:
                        lane = traffic.idle.pop()
                    except IndexError:  # A call has just taken it.
                        break
                    traffic.recordings -= 1
                    self._lanes.remove(lane)
                    lane.close()
