"""Matrix products."""

from __future__ import annotations

from typing import Any

from tftrt_dyn.network.layout import agreed
from tftrt_dyn.network.products import Products
from tftrt_dyn.network.value import Value


class Linear(Products):
    def matmul(self, a: Value, b: Value, exact: bool = False) -> Value:
        """As `numpy.matmul`, for floats of rank 2 or more. Transposing an operand's last two axes is free.

        With `exact`, float32 is not rounded to TF32, for up to three times the work.
        """
        rank = max(a.rank, b.rank)
        return self.product(self._multiply, self.with_rank(a, rank), self.with_rank(b, rank), -1, exact)

    def _multiply(self, a: Value, b: Value) -> Value:
        self.along([agreed([a.shape[-1], b.shape[-2]])])
        batch = self.broadcast_shape([Value(self, x.dtype, x.shape[:-2]) for x in (a, b)])
        layer = self.definition.add_matrix_multiply(*self._matrix(a), *self._matrix(b))
        return self.emit(layer, [*batch, a.shape[-2], b.shape[-1]])

    def _matrix(self, x: Value) -> tuple[Any, Any]:
        """An operand, laid out so that the axis stored last stays last."""
        if self.as_stored(x)[1][-2] == x.rank - 1:
            return self.tensor(self.move_axis(x, -1, -2)), self.trt.MatrixOperation.TRANSPOSE
        return self.tensor(x), self.trt.MatrixOperation.NONE
