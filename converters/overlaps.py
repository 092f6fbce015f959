"""How much the candidates of non-maximum suppression overlap.

A candidate is a box and a class, numbered `box * classes + class`. Lists of them are int32 [batch, length].
"""

from dataclasses import dataclass
from typing import Protocol

from tftrt_dyn.network import Dim, Network, Value, dims


class Overlaps(Protocol):
    def among(self, chosen: Value, others: Value) -> Value:
        """[batch, others, chosen], whatever their classes."""

    def with_all(self, chosen: Value) -> Value:
        """[batch, boxes, chosen]: each of `chosen` against every box of its class."""


def intersection_over_union(net: Network, a: Value, b: Value) -> Value:
    """Of boxes along a last axis of 4, in TensorFlow's order of operations. It is NaN where neither has an area."""

    def sides(boxes: Value) -> list[Value]:
        y1, x1, y2, x2 = (net.squeeze(net.narrow(boxes, -1, index, 1), [-1]) for index in range(4))
        return [net.minimum(y1, y2), net.minimum(x1, x2), net.maximum(y1, y2), net.maximum(x1, x2)]

    def area(top: Value, left: Value, bottom: Value, right: Value) -> Value:
        # Clamping last also keeps the product from merging with the sums below, which would round differently.
        return net.maximum(net.maximum(bottom - top, 0) * (right - left), 0)

    first, second = sides(a), sides(b)
    shared = area(*map(net.maximum, first[:2], second[:2]), *map(net.minimum, first[2:], second[2:]))
    return shared / (area(*first) + area(*second) - shared)


@dataclass
class Boxes:
    net: Network
    corners: Value  # [batch, boxes, 1 or classes, 4]
    classes: Dim

    def of(self, candidates: Value) -> Value:
        """[batch, candidates, 4]."""
        batch, count, kinds, _ = self.corners.shape
        rows = candidates // self.classes
        if kinds != 1:
            rows = rows * kinds + self._kind(candidates)
        return gather_rows(self.net, self.net.reshape(self.corners, [batch, count * kinds, 4]), rows)

    def among(self, chosen: Value, others: Value) -> Value:
        net, boxes = self.net, self.of(chosen)
        other_boxes = boxes if others is chosen else self.of(others)
        return intersection_over_union(net, net.expand_dims(other_boxes, 2), net.expand_dims(boxes, 1))

    def with_all(self, chosen: Value) -> Value:
        net, corners = self.net, self.corners
        if corners.shape[2] != 1:
            corners = net.move_axis(gather_rows(net, net.move_axis(corners, 2, 1), self._kind(chosen)), 1, 2)
        return intersection_over_union(net, corners, net.expand_dims(self.of(chosen), 1))

    def _kind(self, candidates: Value) -> Value:
        return candidates % dims.maximum(self.corners.shape[2], 1)


@dataclass
class Matrix:
    """Overlaps that the model computed, for one image and one class."""

    net: Network
    table: Value  # [candidate, chosen]

    def among(self, chosen: Value, others: Value) -> Value:
        return gather_rows(self.net, self.with_all(chosen), others)

    def with_all(self, chosen: Value) -> Value:
        return self.net.move_axis(self.net.gather(self.table, chosen, 1), 1, 0)


def gather_rows(net: Network, x: Value, rows: Value) -> Value:
    """`x[b, rows[b, i], ...]`."""
    return net.gather_nd(x, net.expand_dims(rows, -1), batch_dims=1)
