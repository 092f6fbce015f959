"""How a convolution or matrix product gets its operands: as they are, split for exactness, or in INT8."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tftrt_dyn.network.buckets import Buckets
from tftrt_dyn.network.dtypes import bfloat16, float32
from tftrt_dyn.network.int8 import Int8
from tftrt_dyn.network.value import Value


class Products(Buckets, Int8):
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
            return self.int8_product(multiply, x, weights, channel_axis)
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
