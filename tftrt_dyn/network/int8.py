"""Convolutions and matrix products on INT8 operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tftrt_dyn.network.dtypes import float32
from tftrt_dyn.network.reduction import Reduction
from tftrt_dyn.network.value import Value

Multiply = Callable[[Value, Value], Value]
_INT8 = np.dtype(np.int8)


class Int8(Reduction):
    def int8_product(self, multiply: Multiply, x: Value, weights: Value, channel_axis: int) -> Value:
        array, (step, *trained) = weights.as_constant("the weights").astype(float32), self.int8_steps
        if channel_axis != -1:
            levels, steps = _quantised(array, weights.axis(channel_axis), trained)
            stored = self._from_int8(levels, steps.ravel().astype(x.dtype), channel_axis)
            return multiply(self._through_int8(x, step), stored)
        if self.int8_halvings:
            balance = np.exp2(np.array(self.int8_halvings, float32))
            x, array = x * (1 / balance), array * balance[:, None]
        # A matrix product is four times faster with the summed axis stored last. Its channels are scaled
        # afterwards, because TensorRT-RTX 1.6 gives wrong numbers for weights with a step for each.
        levels, steps = _quantised(array, weights.rank - 1, trained)
        stored = self._from_int8(levels.swapaxes(-1, -2), np.asarray(steps.max(), x.dtype), 0)
        return multiply(self._through_int8(x, step), self.move_axis(stored, -1, -2)) * (steps.ravel() / steps.max())

    def _through_int8(self, x: Value, step: float) -> Value:
        base, order = self.as_stored(x)
        scale = self.tensor(self.constant(step, x.dtype))
        levels = self.definition.add_quantize(self.tensor(base), scale, self.backend.dtype(_INT8)).get_output(0)
        return self.transpose(
            self.emit(self.definition.add_dequantize(levels, scale, self.backend.dtype(x.dtype)), base.shape), order
        )

    def _from_int8(self, levels: np.ndarray, steps: np.ndarray, axis: int) -> Value:
        tensors = self.tensor(Value(self, _INT8, levels.shape, levels)), self.tensor(self.constant(steps))
        layer = self.definition.add_dequantize(*tensors, self.backend.dtype(steps.dtype))
        if steps.ndim:
            layer.axis = axis
        return self.emit(layer, levels.shape)


def _quantised(array: np.ndarray, axis: int, trained_steps: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """INT8 levels, and the step of each channel."""
    largest = np.abs(array).max(tuple(each for each in range(array.ndim) if each != axis), keepdims=True)
    steps = np.maximum(largest / 127, np.finfo(np.float16).smallest_subnormal)
    if len(trained_steps) in (1, largest.size):
        steps = np.broadcast_to(np.asarray(trained_steps, float32), largest.size).reshape(largest.shape)
    steps = steps.astype(np.float16).astype(float32)
    return np.rint(array / steps).clip(-128, 127).astype(_INT8), steps
