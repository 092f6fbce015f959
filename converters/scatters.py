"""Ops that write at indices. TensorRT's scatter only overwrites, and picks any one of several writes to a place."""

from typing import Literal

import numpy as np

from tftrt_dyn.converters.bounds import lengths, require_indices
from tftrt_dyn.network import Network, Node, Precision, Unsupported, Value, dims, dtypes, register_converter

Combine = Literal["SUM", "MIN", "MAX"]
_COMBINE: dict[str, Combine] = {"Add": "SUM", "Sub": "SUM", "Min": "MIN", "Max": "MAX"}
_MOST_PAIRED_ELEMENTS = 1 << 22
_IN_RANGE = "TensorFlow answers a call with an index out of range."


@register_converter("ScatterNd", limits=f"No booleans. {_IN_RANGE}")
def scatter_nd(net: Network, node: Node, indices: Value, updates: Value, shape: Value) -> Value:
    return _scatter(net, net.full(lengths(net, shape.as_dims()), 0, updates.dtype), indices, updates, "SUM")


@register_converter(*(f"TensorScatter{name}" for name in _COMBINE), limits=f"No booleans. {_IN_RANGE}")
def tensor_scatter(net: Network, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    name = node.op.removeprefix("TensorScatter")
    return _scatter(net, x, indices, -updates if name == "Sub" else updates, _COMBINE[name])


@register_converter(
    "TensorScatterUpdate",
    precision=Precision.FOLLOWS,
    limits="TensorFlow answers a call with an index that is out of range, or is computed and repeats.",
)
def tensor_scatter_update(net: Network, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    return _scatter(net, x, indices, updates, None)


@register_converter("InvertPermutation")
def invert_permutation(net: Network, node: Node, x: Value) -> Value:
    return _scatter(net, x, net.expand_dims(x, -1), net.iota(x.size, x.dtype), None)


def _scatter(net: Network, x: Value, indices: Value, updates: Value, op: Combine | None) -> Value:
    depth = indices.static_dim(-1, "the length of an index") if indices.rank > 1 else 0
    if not 0 < depth <= x.rank:
        raise Unsupported(f"indices must have two axes or more, the last of 1 to {x.rank} entries, not {indices}")
    if op and x.dtype == dtypes.boolean:
        raise Unsupported("booleans can be overwritten, but not combined")
    require_indices(net, indices, x.shape[:depth])
    count, height, width = map(dims.product, (indices.shape[:-1], x.shape[:depth], x.shape[depth:]))
    if count == 0:
        return x
    columns = net.reshape(indices, [count, depth])
    updates = net.reshape(updates, [count, width])
    is_distinct = count == 1
    if columns.is_constant:
        backwards = columns.as_constant("indices")[::-1]
        last = len(backwards) - 1 - np.unique(backwards, return_index=True, axis=0)[1]
        is_distinct = len(last) == count or not op
        if len(last) != count and not op:  # The last write wins, as on TensorFlow's CPU.
            columns, updates = (net.gather(part, net.constant(last, dtypes.int32), 0) for part in (columns, updates))
    places = net.narrow(columns, 1, 0, 1)
    for axis in range(1, depth):
        places = places * x.shape[axis] + net.narrow(columns, 1, axis, 1)
    # A spare last row takes the writes that must go nowhere: the layers run even when a guard fails.
    places = net.cast(net.minimum(net.maximum(places, 0), height), dtypes.int32)
    rows = net.pad(net.reshape(x, [height, width]), [(0, 1), (0, 0)])
    if not op and not is_distinct:
        net.require(_winners(net, rows, places), "indices that do not repeat")
    rows = _combine(net, op, rows, places, updates, is_distinct) if op else net.scatter_nd(rows, places, updates)
    return net.reshape(net.narrow(rows, 0, 0, height), x.shape)


def _combine(net: Network, op: Combine, rows: Value, places: Value, updates: Value, is_distinct: bool) -> Value:
    def apply(rows: Value, places: Value, updates: Value) -> Value:
        return net.scatter_nd(rows, places, net.binary(op, net.gather_nd(rows, places), updates))

    count, width = updates.shape
    if is_distinct:
        return apply(rows, places, updates)
    if dims.bounds(count * count * width)[1] <= _MOST_PAIRED_ELEMENTS:
        # Each update takes in all that share its place, so that it does not matter which of them is written.
        neutral = dtypes.neutral(op, rows.dtype)
        shared = net.equal(net.expand_dims(places, 1), places)
        return apply(rows, places, net.reduce(op, net.select(shared, updates, neutral), [1]))

    # Each round applies one update to each place that still has any.
    spare = rows.shape[0] - 1

    def one_round(state: list[Value]) -> list[Value]:
        rows, waiting = state
        wins = _winners(net, rows, waiting)
        return [apply(rows, net.select(wins, waiting, spare), updates), net.select(wins, spare, waiting)]

    return net.while_loop(lambda state: net.reduce("MAX", state[1] < spare, [0, 1]), one_round, [rows, places])[0]


def _winners(net: Network, rows: Value, places: Value) -> Value:
    """True for just one of the updates to each place."""
    tickets = net.expand_dims(net.iota(places.shape[0]), 1)
    written = net.scatter_nd(net.full([rows.shape[0], 1], 0, dtypes.int32), places, tickets)
    return net.equal(net.gather_nd(written, places), tickets)
