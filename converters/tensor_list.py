"""What stands for a TensorFlow tensor list while a graph is converted: its items, stacked in one tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tftrt_dyn.network import Dim, Network, Unsupported, Value, dims

SAME_SHAPE = "a tensor list's items must have one shape"
PartialShape = Sequence[Dim | None] | None


@dataclass(frozen=True)
class TensorList:
    """`rows` is None until an item is set. As in TensorFlow, an item that is not set reads as zeros."""

    net: Network
    dtype: np.dtype
    length: Dim
    declared: PartialShape = None  # What the model says of the items' shape.
    rows: Value | None = None

    def holding(self, rows: Value) -> TensorList:
        return replace(self, length=rows.shape[0], rows=rows)

    def stacked(self, hint: PartialShape = None) -> Value:
        """All items. `hint` adds to what is declared of their shape, which matters only if none is set."""
        if self.rows is not None:
            return self.rows
        if (shape := self.item_shape(hint)) is None:
            raise Unsupported("a tensor list is read before the shape of its items is known")
        return self.net.full([self.length, *shape], 0, self.dtype)

    def item_shape(self, hint: PartialShape = None) -> Sequence[Dim] | None:
        if self.rows is not None:
            return self.rows.shape[1:]
        known = [shape for shape in (hint, self.declared) if shape is not None]
        columns = [[size for size in sizes if size is not None] for sizes in zip(*known, strict=False)]
        return [sizes[0] for sizes in columns] if known and all(columns) else None

    def require_index(self, index: Value) -> None:
        [at] = index.as_dims()
        self.net.require_dims([0, at + 1], [at, self.length], "an index inside the tensor list")

    def set(self, index: Value, item: Value, grows: bool = False) -> TensorList:
        if grows and index.array is None:
            raise Unsupported("a tensor list may grow only at an index that shapes or a counted loop give")
        if grows:
            return self.resized(dims.maximum(self.length, index.as_dims()[0] + 1))._set(index, item)
        return self._set(index, item)

    def _set(self, index: Value, item: Value) -> TensorList:
        self.require_index(index)
        net, row = self.net, self.net.expand_dims(item, 0)
        if self.length == 1:
            return self.holding(row)
        rows = self.stacked(item.shape)
        chosen = net.reshape(net.equal(net.iota(self.length), index), [self.length, *[1] * item.rank])
        return self.holding(net.select(chosen, net.conform(row, [1, *rows.shape[1:]], SAME_SHAPE), rows))

    def push(self, item: Value) -> TensorList:
        return self.extended(self.net.expand_dims(item, 0))

    def extended(self, items: Value) -> TensorList:
        if self.length == 0:
            return self.holding(items)
        rows = self.stacked(items.shape[1:])
        items = self.net.conform(items, [items.shape[0], *rows.shape[1:]], SAME_SHAPE)
        return self.holding(self.net.concat([rows, items], 0))

    def resized(self, length: Dim) -> TensorList:
        if self.rows is None:
            return replace(self, length=length)
        mode = "STRICT_BOUNDS" if dims.bounds(self.length - length)[0] >= 0 else "FILL"
        return self.holding(self.net.slice(self.rows, [0] * self.rows.rank, [length, *self.rows.shape[1:]], mode=mode))  # type: ignore[arg-type]

    def scattered(self, indices: Value, items: Value) -> TensorList:
        """With `items` set at `indices`, one after another."""
        net = self.net
        hits = net.equal(net.expand_dims(net.iota(self.length), 1), indices)
        return self.taking(items, net.reduce("MAX", net.select(hits, net.iota(items.shape[0]), -1), [1]))

    def taking(self, items: Value, sources: Value) -> TensorList:
        """With `items[sources[i]]` in each place `i` for which there is such an item."""
        net, pool = self.net, self.extended(items).stacked()
        found = (sources > -1) & (sources < items.shape[0])
        return self.holding(net.gather(pool, net.select(found, sources + self.length, net.iota(self.length)), 0))
