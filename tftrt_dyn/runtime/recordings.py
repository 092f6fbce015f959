"""Which shapes get a recorded lane: one that is prepared for them, in a CUDA graph. All within bounded memory."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from tftrt_dyn.errors import Fallback
from tftrt_dyn.runtime import background, locks
from tftrt_dyn.runtime.call import Call, Shape
from tftrt_dyn.runtime.cuda import OnDevice
from tftrt_dyn.runtime.lanes import Lane
from tftrt_dyn.runtime.loaded_plan import LoadedPlan
from tftrt_dyn.runtime.loan import Loan

CALLS_BEFORE_RECORDING = 3
MOST_RECORDINGS, MOST_RECORDINGS_OF_A_SHAPE, MOST_RECORDED_BYTES = 32, 8, 4 << 30
IDLE_SECONDS = 30  # A recording gives way to another shape's only after this long unused.
MOST_SHAPES = 4096
_CALLS_AFTER_A_FAILURE = 10_000


@dataclass(slots=True, eq=False)
class Traffic:
    """What is known of the calls with one set of input shapes, on one stream."""

    values: tuple[Shape, ...]
    profile: int
    stream: int | None
    misses: int = 0  # Calls that found no idle recording, since the last one was made.
    idle: list[Lane] = field(default_factory=list)
    ready: int = 0  # Recordings that are idle or busy.
    ordered: int = 0  # Those, and the ones being made.
    last_used: float = 0.0

    @property
    def is_stale(self) -> bool:
        return bool(self.idle) and time.monotonic() - self.last_used > IDLE_SECONDS


class Recordings:
    def __init__(self, loaded: LoadedPlan, enabled: bool, needs_graph: bool) -> None:
        """Without `needs_graph`, a plan that no graph can hold gets lanes that have only run their shapes once."""
        self._loaded: LoadedPlan | None = loaded
        self._enabled, self._needs_graph, self._captures = enabled, needs_graph, True
        self._traffic: dict[tuple, Traffic] = {}
        self._lanes: list[Lane] = []
        self._recording, self._lock = locks.new(), locks.new()
        self._changed = threading.Condition(self._lock)

    def traffic(
        self, shapes: tuple[Shape, ...], values: tuple[Shape, ...], profile: int, stream: int | None
    ) -> Traffic:
        key = shapes, values, profile, stream
        if (traffic := self._traffic.get(key)) is None:
            if len(self._traffic) >= MOST_SHAPES:
                self._traffic = {key: each for key, each in list(self._traffic.items()) if each.ordered}
            traffic = self._traffic.setdefault(key, Traffic(values, profile, stream))
        traffic.last_used = time.monotonic()
        return traffic

    def lend(self, loan: Loan, wanted: Sequence[Traffic], wait: bool) -> bool:
        """A lane for each, all at once, so that no two calls wait for each other. With `wait`, busy ones will do."""
        with self._lock:
            while short := [each for each in wanted if len(each.idle) < wanted.count(each)]:
                if not wait or any(each.ready < wanted.count(each) for each in short):
                    return False
                self._changed.wait()
            loan.give_back = functools.partial(self._give_back, wanted)
            for each in wanted:
                loan.lanes += each.idle[-1:]
                del each.idle[-1]
            return True

    def _give_back(self, wanted: Sequence[Traffic], lanes: list[Lane]) -> None:
        with self._lock:
            for traffic in wanted[: len(lanes)][::-1]:
                traffic.idle += lanes[-1:]
                del lanes[-1]
            self._changed.notify_all()

    def due(self, traffic: Traffic, needed: int) -> int:
        """Count a call that did not find `needed` idle recordings, and tell how many more to make."""
        if traffic.ordered > traffic.ready:
            return 0
        traffic.misses += 1
        count = max(needed - traffic.ordered, 1)
        is_time = traffic.misses >= CALLS_BEFORE_RECORDING * (1 + traffic.ordered)
        return count if is_time and self.has_room(traffic, count) else 0

    def has_room(self, traffic: Traffic, count: int) -> bool:
        if not self._enabled or traffic.ordered + count > MOST_RECORDINGS_OF_A_SHAPE:
            return False
        everyone = list(self._traffic.values())
        is_full = sum(each.ordered for each in everyone) + count > MOST_RECORDINGS
        if not is_full and sum(lane.size for lane in self._lanes) < MOST_RECORDED_BYTES:
            return True
        traffic.misses = 0
        if any(each.is_stale for each in everyone):
            background.submit(self._evict)
        return False

    def add(self, traffic: Traffic, example: Call, count: int, wait: bool = False) -> None:
        """`example` has host tensors, which outlive the call that they came from."""
        with self._lock:
            traffic.ordered += count
        for _ in range(count):
            if wait:
                self._record(traffic, example)
            else:
                background.submit(lambda: self._record(traffic, example))

    def close(self) -> None:
        self._enabled = False
        with self._recording:
            for lane in self._lanes:
                lane.close()
            if self._loaded:
                self._loaded.close()
            self._lanes, self._traffic, self._loaded = [], {}, None

    def _record(self, traffic: Traffic, example: Call) -> None:
        with self._recording:
            lane = None
            try:
                lane = self._recorded(traffic, example) if self._enabled else None
            except Fallback:  # General lanes go on serving this shape.
                pass
            finally:
                self._lanes += [lane] if lane else []
                with self._lock:
                    if lane:
                        traffic.ready, traffic.misses, traffic.last_used = traffic.ready + 1, 0, time.monotonic()
                        self._give_back([traffic], [lane])
                    else:
                        traffic.ordered, traffic.misses = traffic.ordered - 1, -_CALLS_AFTER_A_FAILURE

    def _recorded(self, traffic: Traffic, example: Call) -> Lane:
        assert self._loaded
        with OnDevice(self._loaded.device):
            profile = self._loaded.plan.best_profile(example.shapes, traffic.profile)
            lane = Lane(self._loaded, profile, traffic.stream, for_graph=self._captures)
            try:
                lane.record(example, traffic.values, self._captures)
                return lane
            except Fallback as failure:
                lane.close()
                if failure.reason != "not_capturable":
                    raise
                self._captures, self._enabled = False, self._enabled and not self._needs_graph
                if not self._enabled:
                    raise
        return self._recorded(traffic, example)

    def _evict(self) -> None:
        with self._recording:
            stale: list[Lane] = []
            with self._lock:
                for traffic in [each for each in list(self._traffic.values()) if each.is_stale]:
                    count = len(traffic.idle)
                    stale += traffic.idle
                    traffic.idle, traffic.ready, traffic.ordered = [], traffic.ready - count, traffic.ordered - count
                self._changed.notify_all()
            for lane in stale:
                self._lanes.remove(lane)
                lane.close()
