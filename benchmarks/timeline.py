"""Where the time of a call goes, from timestamps around the engine and its lanes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

from tftrt_dyn import timing
from tftrt_dyn.runtime import cuda
from tftrt_dyn.runtime.door import Door
from tftrt_dyn.runtime.lanes import Lane

STEPS = ("Reading the arguments", "Copying in and launching", "Waiting and copying out", "Making NumPy arrays")
ENGINE = "The engine alone"


@contextlib.contextmanager
def _watching(owner: type, method: str) -> Iterator[list[tuple[Any, float, float]]]:
    """The object, start and end of each call of a method."""
    original, calls = getattr(owner, method), []

    def watched(instance: Any, *arguments: Any) -> Any:
        started = time.perf_counter()
        result = original(instance, *arguments)
        calls.append((instance, started, time.perf_counter()))
        return result

    with mock.patch.object(owner, method, watched):
        yield calls


def timeline(
    function: Any, on_host: Sequence[Mapping[str, tf.Tensor]], on_gpu: Mapping[str, tf.Tensor]
) -> dict[str, float]:
    """Medians in ms, for a model of one engine."""
    steps = []
    with _watching(Door, "run") as runs, _watching(Lane, "start") as launches:
        for index in range(timing.TIMED_CALLS):
            total, ended = timing.milliseconds(function, on_host[index % len(on_host)]), time.perf_counter()
            _, entered, left = runs[-1]
            steps.append(np.diff([ended - total / 1e3, entered, launches[-1][2], left, ended]) * 1e3)
        timing.call(function, on_gpu)
    return dict(zip(STEPS, np.median(steps, 0).tolist(), strict=True)) | _replayed(launches[-1][0])


def _replayed(lane: Lane) -> dict[str, float]:
    """The graph of a lane for GPU tensors holds no copies."""

    def replay() -> dict[str, tf.Tensor]:
        cuda.check(cuda.driver.cuGraphLaunch(lane._graph, lane._cuda_stream))
        lane.drain()
        return {}

    with cuda.OnDevice(0):
        return {ENGINE: timing.median_milliseconds(replay, [{}])} if lane._graph else {}
