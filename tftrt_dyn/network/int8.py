"""Convolutions and matrix products on INT8 operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tftrt_dyn.network.dtypes import float32
from tftrt_dyn.network.reduction import Reduction
from tftrt_dyn.network.value import Value

Multiply = Callable[[Value, Value], Value]
_INT8 = np.dtype(np.int8)
_UNIT_STEP = 1 / 127
_SMALLEST_PEAK = 2**-14
_MOST_HALVINGS = 6  # More would push a small channel's float16 values towards underflow.


class Int8(Reduction):
    def int8_product(self, multiply: Multiply, x: Value, weights: Value, channel_axis: int) -> Value:
        array, (step, *trained) = weights.as_constant("the weights").astype(float32), self.int8_steps
        if channel_axis != -1:
            levels, steps = _quantised(array, weights.axis(channel_axis), trained)
            stored = self._from_int8(levels, steps.ravel().astype(x.dtype), channel_axis)
            return multiply(self._through_int8(x, step), stored)
        peaks = None
        if not trained:
            # Transformers have a few channels and a few tokens that are far larger than the rest.
            balance = _balance(array, self.int8_exponents)
            x, array = x * (1 / balance), array * balance[:, None]
            peaks = self.maximum(self.reduce("MAX", abs(x), [-1], keep_dims=True), _SMALLEST_PEAK)
            x, step = x / peaks, _UNIT_STEP
        # A matrix product is four times faster with the summed axis stored last. Its channels are scaled
        # afterwards, because TensorRT-RTX 1.6 gives wrong numbers for weights with a step for each.
        levels, steps = _quantised(array, weights.rank - 1, trained)
        common = np.asarray(steps.max() if trained else _UNIT_STEP, x.dtype)
        stored = self.move_axis(self._from_int8(levels.swapaxes(-1, -2), common, 0), -1, -2)
        y = self.widened(multiply(self._through_int8(x, step), stored)) * (steps.ravel() / float(common))
        return self.cast(y if peaks is None else y * self.widened(peaks), x.dtype)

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


def _balance(matrices: np.ndarray, exponents: Sequence[int]) -> np.ndarray:
    """Powers of two that move half of each summed channel's excess from the data to the weights."""
    count = matrices.shape[-2]
    if len(exponents) != count:
        return np.ones(count, float32)
    rows = np.abs(matrices).max(-1).reshape(-1, count).max(0)
    halvings = (np.array(exponents) - np.log2(np.maximum(rows, _SMALLEST_PEAK))) / 2
    return np.exp2(np.rint(halvings - np.median(halvings)).clip(0, _MOST_HALVINGS)).astype(float32)


def _quantised(array: np.ndarray, axis: int, trained_steps: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """INT8 levels, and the step of each channel."""
    largest = np.abs(array).max(tuple(each for each in range(array.ndim) if each != axis), keepdims=True)
    steps = np.maximum(largest / 127, np.finfo(np.float16).smallest_subnormal)
    if len(trained_steps) in (1, largest.size):
        steps = np.broadcast_to(np.asarray(trained_steps, float32), largest.size).reshape(largest.shape)
    steps = steps.astype(np.float16).astype(float32)
    return np.rint(array / steps).clip(-128, 127).astype(_INT8), steps
