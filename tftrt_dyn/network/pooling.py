"""Pooling. TensorRT-RTX compiles its own layer anew for each shape, and for small windows slices are faster."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Literal

from tftrt_dyn.network import dtypes
from tftrt_dyn.network.buckets import Buckets
from tftrt_dyn.network.dims import Dim
from tftrt_dyn.network.value import Value
from tftrt_dyn.network.window import Window

# A kernel holds code for each cell that it reads through slices, and TensorRT would fuse one pool into the next.
_MOST_CELLS = 16
_NEVER_FUSED = ("SHAPE", "CONVOLUTION", "MATRIX_MULTIPLY", "POOLING", "SCATTER")
_LAYER_CELLS = range(10, 100_000)  # The layer takes no larger window.


class Pooling(Buckets):
    def restart(self) -> None:
        super().restart()
        self._cells_read: dict[str, int] = {}  # By the name of a tensor that slices were combined into.

    def pool(self, kind: Literal["MAX", "AVERAGE"], x: Value, window: Window) -> Value:
        """Of [batch, channels, *axes]. Padding takes no part in either result. The window has no dilation."""
        sizes = x.shape[2:]
        self.along(sizes)
        op: Literal["MAX", "SUM"] = "MAX" if kind == "MAX" else "SUM"
        amounts, counts = window.amounts(sizes), window.positions(sizes)
        y = self.pad(x, [(0, 0), (0, 0), *amounts], fill=self.constant(dtypes.neutral(op, x.dtype), x.dtype))
        shape, area = [*x.shape[:2], *counts], math.prod(window.size)
        if x.is_float and area in _LAYER_CELLS and not self.rounds_up(shape):
            layer = self.definition.add_pooling_nd(self.tensor(y), getattr(self.trt.PoolingType, kind), window.size)
            layer.stride_nd = window.strides
            y = self.emit(layer, shape)
            if op == "MAX" or all(pair == (0, 0) for pair in amounts):
                return y
            y = self.widened(y) * area
        else:
            y = y if op == "MAX" else self.widened(y)
            for axis, geometry in enumerate(zip(window.size, window.strides, counts, strict=True), 2):
                y = self._pool_axis(op, y, axis, *geometry)
        return y if op == "MAX" else self.cast(y / self._cells_inside(window, sizes), x.dtype)

    def _cells_inside(self, window: Window, sizes: Sequence[Dim]) -> Value:
        """For each of the window's positions, how many of its cells are not padding."""
        amounts, counts, cells = window.amounts(sizes), window.positions(sizes), self.constant(1, dtypes.float32)
        for size, stride, count, length, (before, after) in zip(
            window.size, window.strides, counts, sizes, amounts, strict=True
        ):
            inside: Value | int = size
            if (before, after) != (0, 0):
                starts = self.iota(count) * stride - before
                inside = self.cast(self.minimum(starts + size, length) - self.maximum(starts, 0), cells.dtype)
            cells = self.expand_dims(cells, -1) * inside
        return cells

    def _pool_axis(self, op: Literal["MAX", "SUM"], x: Value, axis: int, size: int, stride: int, count: Dim) -> Value:
        if size <= _MOST_CELLS:
            return self._combine_slices(op, x, axis, size, stride, count)
        if count == 1:
            return self.reduce(op, self.narrow(x, axis, 0, size), [axis], keep_dims=True)
        base, order = self.as_stored(x)
        places = self.expand_dims(self.iota(count) * stride, 1) + self.iota(size)
        return self.transpose(self.reduce(op, self.gather(base, places, order[axis]), [order[axis] + 1]), order)

    def _combine_slices(self, op: str, x: Value, axis: int, size: int, stride: int, count: Dim) -> Value:
        base, order = self.as_stored(x)

        def reads_at_least(cells: int) -> bool:
            return self._reaches(base, {name for name, n in self._cells_read.items() if n >= cells}, _NEVER_FUSED)

        cells = next((n for n in sorted(set(self._cells_read.values()), reverse=True) if reads_at_least(n)), 1)
        if cells * size > _MOST_CELLS:
            base, cells = self.settled(base), 1
        taps = (self.narrow(base, order[axis], start, count, stride) for start in range(size))
        y = functools.reduce(self.maximum if op == "MAX" else operator.add, taps)
        self._cells_read[self.tensor(y).name] = cells * size
        return self.transpose(y, order)
