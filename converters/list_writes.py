"""A list that a counted loop fills and never reads. Its items become a stacked output of the loop."""

from __future__ import annotations

from tftrt_dyn.converters.tensor_list import TensorList
from tftrt_dyn.network import Dim, Unsupported, Value, dims


class ListWriter:
    """Takes the list's place in the body, and notes the one write that each iteration makes."""

    def __init__(self, target: TensorList, iteration: Value, count: Dim) -> None:
        self._target, self._iteration, self._count = target, iteration, count
        self._line: tuple[Dim, int] | None = None  # The index in the first iteration, and its step.
        self.outputs: list[Value] = []  # What the loop must stack.

    def push(self, item: Value) -> ListWriter:
        index = self._target.length + self._iteration.as_dims()[0]
        return self.set(item.net.from_dims(index, self._iteration.dtype), item, grows=True)

    def set(self, index: Value, item: Value, grows: bool = False) -> ListWriter:
        self._line = item.net.as_linear(index, self._iteration)
        if grows and (self._line is None or self._line[1] != 1):
            raise Unsupported("a loop may extend a tensor list only by one item after another")
        if grows and self._line:
            start = self._line[0]
            end = self._count if start == 0 else dims.if_negative(self._count - 1, 0, start + self._count)
            length = start + self._count if start == self._target.length else dims.maximum(self._target.length, end)
            self._target = self._target.resized(length)
        self._target.require_index(index)
        self.outputs = [item] if self._line else [item, index]
        return self

    def result(self, items: Value, indices: Value | None = None) -> TensorList:
        """The list after the loop, from the stacked `outputs`."""
        target, count, net = self._target, self._count, items.net
        if indices is not None:
            return target.scattered(indices, items)
        start, step = self._line or (0, 0)
        if count == target.length and (start, step) == (0, 1):
            return target.holding(items)
        if count == target.length and (start, step) == (count - 1, -1):
            return target.holding(net.narrow(items, 0, dims.maximum(start, 0), count, -1))
        distance = net.iota(target.length) - start
        if step == 0:
            return target.taking(
                items, net.select(net.equal(distance, 0), net.from_dims(count - 1, distance.dtype), -1)
            )
        return target.taking(items, net.select(net.equal(distance % step, 0), distance // step, -1))
