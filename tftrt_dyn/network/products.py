"""How a convolution or matrix product gets its operands: as they are, split for exactness, or in INT8."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tftrt_dyn.network.dtypes import bfloat16, float32
from tftrt_dyn.network.reduction import Reduction
from tftrt_dyn.network.value import Value

_INT8 = np.dtype(np.int8)


class Products(Reduction):
    def product(
        self,
        multiply: Callable[[Value, Value], Value],
        x: Value,
        weights: Value,
        channel_axis: int,
        exact: bool = False,
    ) -> Value:
        """`multiply(x, weights)`, which is linear in both. `channel_axis` of the weights is the result's channels."""
        if self.int8_steps and weights.is_constant and not x.is_constant:
            data = self._through_int8(x, self.int8_steps[0])
            levels, steps = _quantised(weights, weights.axis(channel_axis), self.int8_steps[1:])
            if channel_axis != -1:
                return multiply(data, self._from_int8(levels, steps.ravel(), channel_axis))
            # A matrix product is four times faster with the summed axis stored last. Its channels are scaled
            # afterwards, because TensorRT-RTX 1.6 gives wrong numbers for weights with a step for each.
            stored = self._from_int8(levels.swapaxes(-1, -2), np.asarray(steps.max()), 0)
            return multiply(data, self.move_axis(stored, -1, -2)) * (steps.ravel().astype(float32) / steps.max())
        rounds = self.tf32 or self.backend.always_uses_tf32
        if x.dtype != float32 or not rounds or (self.tf32 and not exact):
            return multiply(x, weights)
        # TF32 keeps 11 bits. The high parts fit in those, and the low parts' rounding is 2**-20 of the result.
        x_high, weights_high = (self.cast(self.cast(each, bfloat16), float32) for each in (x, weights))
        pairs = [(x - x_high, weights), (x_high, weights - weights_high)]
        terms = [
            multiply(*pair) for pair in pairs if not any(each.is_constant and not np.any(each.array) for each in pair)
        ]  # type: ignore[arg-type]
        result = multiply(x_high, weights_high)
        if not terms:
            return result
        correction = sum(terms[1:], terms[0])
        return result + self.select(abs(correction) < np.inf, correction, 0)  # An infinite operand has no low part.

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


def _quantised(weights: Value, axis: int, trained_steps: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """INT8 levels, and the step of each channel."""
    array = weights.as_constant("the weights").astype(float32)
    largest = np.abs(array).max(tuple(each for each in range(array.ndim) if each != axis), keepdims=True)
    steps = np.maximum(largest / 127, np.finfo(np.float16).smallest_subnormal)
    if len(trained_steps) in (1, largest.size):
        steps = np.broadcast_to(np.asarray(trained_steps, float32), largest.size).reshape(largest.shape)
    steps = steps.astype(weights.dtype)
    return np.rint(array / steps.astype(float32)).clip(-128, 127).astype(_INT8), steps
