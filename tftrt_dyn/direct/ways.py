"""Run a loaded engine on the caller's thread. Each way gives its outputs, or None if it has no answer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from tensorflow.python.eager import context, execute
from tensorflow.python.framework.ops import EagerTensor

from tftrt_dyn.runtime import cuda
from tftrt_dyn.runtime.call import call_on_arrays
from tftrt_dyn.runtime.door import Door
from tftrt_dyn.runtime.op import CALL_OP
from tftrt_dyn.runtime.settings import settings

LOCAL = "/job:localhost/replica:0/task:0/device:"
HOST = f"{LOCAL}CPU:0"


class OnHost:
    """For arrays and host tensors, which it reads where they lie."""

    def __init__(self, door: Door, engine_op: Any, inputs: Sequence[Any]) -> None:
        self._door, self._device = door, settings.device_for_host_tensors
        self._gpu = self._device if cuda.device_count() else None
        self._input_dtypes = [np.dtype(tensor.dtype.as_numpy_dtype) for tensor in inputs]
        self._output_dtypes = [np.dtype(tensor.dtype.as_numpy_dtype) for tensor in engine_op.outputs[1:]]

    def __call__(self, inputs: Sequence[Any]) -> list[Any] | None:
        arrays = [each._numpy() if type(each) is EagerTensor else each for each in inputs]
        call, outputs = call_on_arrays(arrays, self._input_dtypes, self._output_dtypes, self._gpu)
        return [EagerTensor(array, HOST) for array in outputs] if self._door.run(call, self._device) else None


class OnDevice:
    """For the tensors of a GPU. One eager op brings TensorFlow's stream and allocator."""

    def __init__(self, door: Door, engine_op: Any, inputs: Sequence[Any], device: str) -> None:
        self._door, self._device, self._count = door, device, len(engine_op.outputs)
        types = [[tensor.dtype.as_datatype_enum for tensor in each] for each in (inputs, engine_op.outputs[1:])]
        self._attrs = "Tin", types[0], "Tout", types[1]
        self._ticket = EagerTensor(np.empty((0, door.number), np.float32), device)

    def __call__(self, inputs: Sequence[Any]) -> list[Any] | None:
        with context.device(self._device):
            answered, *outputs = execute.quick_execute(
                CALL_OP, self._count, [self._ticket, *inputs], self._attrs, context.context()
            )
        return outputs if answered._shape_tuple()[1] else None
