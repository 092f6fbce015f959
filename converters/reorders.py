"""Ops that put elements in another order."""

import numpy as np

from tftrt_dyn.converters.bounds import require_indices
from tftrt_dyn.converters.gathers import batched_gather
from tftrt_dyn.network import Network, Node, Precision, Unsupported, Value, dims, int32, register_converter

_CONSTANT_AXES = "The axes must be constants."


@register_converter("Reverse", "ReverseV2", precision=Precision.FOLLOWS, limits=_CONSTANT_AXES)
def reverse(net: Network, node: Node, x: Value, axes: Value) -> Value:
    given = axes.as_constant("the axes")
    flipped = {x.axis(int(axis)) for axis in (np.flatnonzero(given) if node.op == "Reverse" else given)}
    starts = [dims.maximum(size - 1, 0) if axis in flipped else 0 for axis, size in enumerate(x.shape)]
    return net.slice(x, starts, x.shape, [-1 if axis in flipped else 1 for axis in range(x.rank)])


@register_converter("ReverseSequence", precision=Precision.FOLLOWS)
def reverse_sequence(net: Network, node: Node, x: Value, counts: Value) -> Value:
    batch, axis = x.axis(node["batch_dim"]), x.axis(node["seq_dim"])
    require_indices(net, counts, [x.shape[axis] + 1])
    ends, at = net.expand_dims(counts, 1), net.iota(x.shape[axis], counts.dtype)
    sources = net.select(at < ends, ends - 1 - at, at)
    return net.move_axis(batched_gather(net, net.move_axis(x, batch, 0), sources, axis + (axis < batch), 1), 0, batch)


@register_converter("Roll", precision=Precision.FOLLOWS, limits=_CONSTANT_AXES)
def roll(net: Network, node: Node, x: Value, shifts: Value, axes: Value) -> Value:
    for shift, axis in zip(shifts.as_dims(), map(x.axis, axes.as_constant("the axes").flat), strict=True):
        length = x.shape[axis]
        at = net.sequence(length, net.from_dims(-shift % dims.maximum(length, 1), int32), net.constant(1, int32))
        x = net.gather(x, net.select(at < length, at, at - length), axis)
    return x


@register_converter(
    "DynamicStitch",
    "ParallelDynamicStitch",
    precision=Precision.FOLLOWS,
    limits="The indices must be constants, and leave no gap.",
)
def dynamic_stitch(net: Network, node: Node, *inputs: Value) -> Value:
    indices, parts = [x.as_constant("each list of indices") for x in inputs[: node["N"]]], inputs[node["N"] :]
    rows = [net.reshape(x, [at.size, *x.shape[at.ndim :]]) for at, x in zip(indices, parts, strict=True)]
    places = np.concatenate([at.ravel() for at in indices])
    found, from_end = np.unique(places[::-1], return_index=True)  # The last row for a place wins.
    if not np.array_equal(found, np.arange(len(found))):
        raise Unsupported("the indices must count from 0 and leave no gap")
    return net.gather(net.concat(rows, 0), net.constant(len(places) - 1 - from_end, int32), 0)


@register_converter("DataFormatVecPermute")
def data_format_vec_permute(net: Network, node: Node, x: Value) -> Value:
    source, target = node["src_format"], node["dst_format"]
    length = x.static_dim(0, "the length of the vector")
    if length == len(source) - 2:
        source, target = ([name for name in names if name not in "NC"] for names in (source, target))
    if length != len(source) or sorted(source) != sorted(target):
        raise Unsupported(f"{length} entries cannot go from {node['src_format']} to {node['dst_format']}")
    return net.gather(x, net.constant([source.index(name) for name in target], int32), 0)


@register_converter("DataFormatDimMap")
def data_format_dim_map(net: Network, node: Node, x: Value) -> Value:
    source, target = node["src_format"], node["dst_format"]
    if sorted(source) != sorted(target):
        raise Unsupported(f"{target} is no permutation of {source}")
    at = x + len(source)  # The table's first half serves negative axes.
    require_indices(net, at, [2 * len(source)])
    return net.gather(net.constant([target.index(name) for name in source * 2], x.dtype), at, 0)
