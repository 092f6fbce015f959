"""Matrix products."""

from __future__ import annotations

from typing import Any

from tftrt_dyn.network.dims import Dim
from tftrt_dyn.network.layout import agreed
from tftrt_dyn.network.products import Products
from tftrt_dyn.network.value import Value


class Linear(Products):
    def matmul(self, a: Value, b: Value, exact: bool = False) -> Value:
        """As `numpy.matmul`, for floats of rank 2 or more. Transposing an operand's last two axes is free.

        With `exact`, float32 is not rounded to TF32, for up to three times the work.
        """
        rank = max(a.rank, b.rank)
        a, b = self.with_rank(a, rank), self.with_rank(b, rank)
        shape = self._result_shape(a, b)
        # Rounding would hide a mismatch between sizes that are not known to agree.
        if None in shape or a.shape[-1] != b.shape[-2] or not self.rounds_up([*a.shape, *b.shape]):
            return self.product(self._multiply, a, b, -1, exact)
        a, b = (
            self.spread(x, [0] * rank, [self.bucket(n, axis < rank - 2) for axis, n in enumerate(x.shape)], [summed])
            for x, summed in ((a, rank - 1), (b, rank - 2))
        )
        return self.cropped(self.product(self._multiply, a, b, -1, exact), shape)  # type: ignore[arg-type]

    def _result_shape(self, a: Value, b: Value) -> list[Dim | None]:
        return [*self.broadcast_shape([Value(self, x.dtype, x.shape[:-2]) for x in (a, b)]), a.shape[-2], b.shape[-1]]

    def _multiply(self, a: Value, b: Value) -> Value:
        self.along([agreed([a.shape[-1], b.shape[-2]])])
        with_a_vector = 1 in (a.shape[-2], b.shape[-1])
        layer = self.definition.add_matrix_multiply(*self._matrix(a, with_a_vector), *self._matrix(b, with_a_vector))
        return self.emit(layer, self._result_shape(a, b))

    def _matrix(self, x: Value, with_a_vector: bool) -> tuple[Any, Any]:
        """An operand, laid out so that the axis stored last stays last."""
        is_transposed = self.as_stored(x)[1][-2] == x.rank - 1
        x = self.move_axis(x, -1, -2) if is_transposed else x
        tensor = self._reducible(x, [-2, -1]) if with_a_vector else self.tensor(x)  # That product becomes a reduction.
        return tensor, self.trt.MatrixOperation.TRANSPOSE if is_transposed else self.trt.MatrixOperation.NONE
