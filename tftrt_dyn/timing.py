"""Time a signature as a client sees it: tensors in, numpy arrays out."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_dyn.runtime.background import wait_until_idle

WARM_UP_CALLS, TIMED_CALLS = 10, 40


def placed(feed: Mapping[str, Any], device: str = "/CPU:0") -> dict[str, tf.Tensor]:
    with tf.device(device):
        return {name: tf.identity(array) for name, array in feed.items()}


def call(function: Any, tensors: Mapping[str, tf.Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.numpy() for name, tensor in function(**tensors).items()}


def milliseconds(function: Any, tensors: Mapping[str, tf.Tensor]) -> float:
    # A tensor remembers its copy on the GPU, which would spare an XLA function the transfer. A request is always new.
    tensors = {name: placed({name: tensor}, tensor.backing_device)[name] for name, tensor in tensors.items()}
    started = time.perf_counter()
    call(function, tensors)
    return (time.perf_counter() - started) * 1e3


def warm_up(function: Any, inputs: Sequence[Mapping[str, tf.Tensor]]) -> None:
    for index in range(WARM_UP_CALLS):
        call(function, inputs[index % len(inputs)])
    wait_until_idle()


def median_milliseconds(function: Any, inputs: Sequence[Mapping[str, tf.Tensor]], calls: int = TIMED_CALLS) -> float:
    warm_up(function, inputs)
    return float(np.median([milliseconds(function, inputs[index % len(inputs)]) for index in range(calls)]))
