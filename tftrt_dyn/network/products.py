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
            return multiply(
                self._through_int8(x, self.int8_steps[0]), self._in_int8(weights, channel_axis, self.int8_steps[1:])
            )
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

    def _in_int8(self, weights: Value, axis: int, trained_steps: Sequence[float]) -> Value:
        array, axis = weights.as_constant("the weights").astype(float32), weights.axis(axis)
        if axis == array.ndim - 1:  # INT8 matrix kernels are four times faster when the summed axis is stored last.
            return self.move_axis(self._in_int8(self.move_axis(weights, -1, -2), -2, trained_steps), -1, -2)
        largest = np.abs(array).max(tuple(each for each in range(array.ndim) if each != axis), keepdims=True)
        steps = np.maximum(largest / 127, np.finfo(np.float16).smallest_subnormal)
        if len(trained_steps) in (1, largest.size):
            steps = np.broadcast_to(np.asarray(trained_steps, float32), largest.size).reshape(largest.shape)
        steps = steps.astype(weights.dtype)
        levels = np.rint(array / steps.astype(float32)).clip(-128, 127).astype(_INT8)
        tensors = self.tensor(Value(self, _INT8, levels.shape, levels)), self.tensor(self.constant(steps.ravel()))
        layer = self.definition.add_dequantize(*tensors, self.backend.dtype(weights.dtype))
        layer.axis = axis
        return self.emit(layer, weights.shape)
