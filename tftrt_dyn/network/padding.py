"""Sizes that depend on data, inside a loop or branch, where TensorRT cannot have them.

Such a value lives at the front of a tensor that is large enough for any data. The layers here work on that
tensor and track the true size as a number; every other layer refuses the value.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tftrt_dyn.errors import Unsupported
from tftrt_dyn.network import dims, dtypes
from tftrt_dyn.network.capacity import Capacities, Padded, storage
from tftrt_dyn.network.dims import Dim
from tftrt_dyn.network.dtypes import boolean, int32
from tftrt_dyn.network.indexing import Indexing
from tftrt_dyn.network.layout import SliceMode, permuted
from tftrt_dyn.network.value import Value


def _any_padded(*values: Value) -> bool:
    return any(isinstance(x, Padded) for x in values)


def _fills_a_known_amount(start: Dim, size: Dim, length: Dim) -> bool:
    amounts = -start, start + size - length
    return all(isinstance(amount, int) or dims.bounds(amount)[1] <= 0 for amount in amounts)


class Padding(Capacities, Indexing):
    def iota(self, count: Dim, dtype: np.dtype = int32) -> Value:
        return self.holding(super().iota(self.capacity(count), dtype), [count])

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return self.holding(super().transpose(storage(x), order), permuted(x.shape, order))

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        if not isinstance(x, Padded) or tuple(shape) == x.shape:
            return super().reshape(x, shape)
        # Only where the padding stays at the end: it lies along the first axis that is not of size 1.
        before, after = ([axis for axis, size in enumerate(sizes) if size != 1] or [0] for sizes in (x.shape, shape))
        rest = list(shape[after[0] + 1 :])
        old, new = dims.product(x.shape[before[0] + 1 :]), dims.product(rest)
        if any(map(self.varies, [old, new])) or not shape or new == 0 or old % new != 0:
            return super().reshape(x, shape)
        room = x.storage.shape[before[0]] * (old // new)
        held = super().reshape(x.storage, [*shape[: after[0]], room, *rest])
        self.require_dims([x.size, dims.product(shape)], [dims.product(shape), x.size], "a reshape to keep the size")
        return self.holding(self.resized(held, after[0], self.capacity(shape[after[0]], room)), shape)

    def slice(
        self,
        x: Value,
        starts: Sequence[Dim],
        sizes: Sequence[Dim],
        strides: Sequence[Dim] | None = None,
        mode: SliceMode = "STRICT_BOUNDS",
        fill: Value | None = None,
    ) -> Value:
        is_ragged = _any_padded(x) or any(map(self.varies, sizes))
        # TensorRT-RTX moves the making of a slice's filling out of a body, and has no memory for it once it was empty.
        fills = mode == "FILL" and self.in_body and not all(map(_fills_a_known_amount, starts, sizes, x.shape))
        if mode not in ("STRICT_BOUNDS", "FILL") or not (is_ragged or fills):
            return super().slice(x, starts, sizes, strides, mode, fill)
        held = self.filled(x, 0 if fill is None else fill) if mode == "FILL" else storage(x)
        for axis, (start, size, step) in enumerate(zip(starts, sizes, strides or [1] * x.rank, strict=True)):
            length = held.shape[axis]
            within = mode == "STRICT_BOUNDS" and isinstance(step, int) and step != 0
            room = self.capacity(size, length if within else None)
            if (start, step) == (0, 1) and _fills_a_known_amount(0, room, length):
                held = self.resized(held, axis, room, fill)
                continue
            at = self.iota(room) * step + start
            if mode == "FILL" or not _fills_a_known_amount(0, room, length):
                held, at = self.resized(held, axis, length + 1, fill), self.select(at < 0, length, at)
            held = self.gather(held, self.maximum(self.minimum(at, held.shape[axis] - 1), 0), axis)
        return self.holding(held, sizes)

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        if not _any_padded(*values):
            return super().concat(values, axis)
        axis = values[0].axis(axis)
        parts, shape = self.aligned(values, skip=axis)
        shape[axis] = sum(x.shape[axis] for x in values)
        joined = super().concat(parts, axis)
        at = place = self.iota(self.capacity(shape[axis], joined.shape[axis]))
        end: Dim = 0
        for x, part in zip(values[:-1], parts, strict=False):
            end += x.shape[axis]
            at = at + self.cast(place >= end, int32) * (part.shape[axis] - x.shape[axis])
        return self.holding(self.gather(joined, self.minimum(at, joined.shape[axis] - 1), axis), shape)

    def _map(self, x: Value, add_layer: Callable[[Any], Any]) -> Value:
        return self.holding(super()._map(storage(x), add_layer), x.shape)

    def _zip(self, values: Sequence[Value], rank: int, add_layer: Callable[..., Any]) -> Value:
        if not _any_padded(*values):
            return super()._zip(values, rank, add_layer)
        parts, shape = self.aligned([self.with_rank(x, rank) for x in values])
        return self.holding(super()._zip(parts, rank, add_layer), shape)

    def gather(self, x: Value, indices: Value, axis: int) -> Value:
        if not _any_padded(x, indices):
            return super().gather(x, indices, axis)
        axis = x.axis(axis)
        shape = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
        return self.holding(super().gather(storage(x), self.filled(indices, 0), axis), shape)

    def reduce(self, op: Any, x: Value, axes: Iterable[int], keep_dims: bool = False) -> Value:
        if not isinstance(x, Padded) or x.dtype == boolean:
            return super().reduce(op, x, axes, keep_dims)
        if op == "AVG":
            raise Unsupported("inside a loop or branch a mean must be over a size that does not depend on data")
        axes = {x.axis(axis) for axis in axes}
        neutral = dtypes.neutral(op, x.dtype)
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep_dims or axis not in axes]
        return self.holding(super().reduce(op, self.filled(x, neutral), axes, keep_dims), shape)

    def binary(self, op: str, left: Any, right: Any) -> Value:
        """`min(count, limit)` becomes a dim, which keeps the limit in sight for the sizes made from it."""
        if op == "MIN" and self.in_body:
            pair = self.operands(left, right)
            if all(x.rank == 0 and x.dtype == int32 for x in pair) and any(x.array is not None for x in pair):
                return self.from_dims(functools.reduce(dims.minimum, [x.as_dims()[0] for x in pair]), int32)
        return super().binary(op, left, right)
