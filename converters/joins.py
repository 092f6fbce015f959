"""Ops that join tensors, or split one, along an axis."""

import itertools
from collections.abc import Sequence

from tftrt_dyn.converters.bounds import fitted, integer
from tftrt_dyn.network import Dim, Network, Node, Precision, Value, dims, register_converter
from tftrt_dyn.network.layout import SliceMode

_CONSTANT_AXIS = "The axis must be a constant."


@register_converter("ConcatV2", precision=Precision.FOLLOWS, limits=_CONSTANT_AXIS)
def concat_v2(net: Network, node: Node, *inputs: Value) -> Value:
    return net.concat(inputs[:-1], integer(inputs[-1], "the axis"))


@register_converter("Concat", precision=Precision.FOLLOWS, limits=_CONSTANT_AXIS)
def concat(net: Network, node: Node, axis: Value, *values: Value) -> Value:
    return net.concat(values, integer(axis, "the axis"))


@register_converter("ParallelConcat", precision=Precision.FOLLOWS)
def parallel_concat(net: Network, node: Node, *values: Value) -> Value:
    return net.concat(values, 0)


@register_converter("Pack", precision=Precision.FOLLOWS)
def pack(net: Network, node: Node, *values: Value) -> Value:
    return net.stack(values, node["axis"])


@register_converter("Unpack", precision=Precision.FOLLOWS)
def unpack(net: Network, node: Node, x: Value) -> list[Value]:
    return [net.squeeze(part, [node["axis"]]) for part in _parts(net, x, node["axis"], [1] * node["num"])]


@register_converter("Split", precision=Precision.FOLLOWS, limits=_CONSTANT_AXIS)
def split(net: Network, node: Node, axis: Value, x: Value) -> list[Value]:
    at, count = x.axis(integer(axis, "the axis")), node["num_split"]
    return _parts(net, x, at, [x.shape[at] // count] * count)


@register_converter("SplitV", precision=Precision.FOLLOWS, limits=_CONSTANT_AXIS)
def split_v(net: Network, node: Node, x: Value, size_splits: Value, axis: Value) -> list[Value]:
    at, sizes = x.axis(integer(axis, "the axis")), size_splits.as_dims()
    rest = x.shape[at] - sum(dims.maximum(size, 0) for size in sizes)
    net.require_dims([-1], [sum(dims.minimum(size, 0) for size in sizes)], "at most one size of -1", harmless=True)
    return _parts(net, x, at, [dims.if_negative(size, rest, size) for size in sizes], harmless=True)


def _parts(net: Network, x: Value, axis: int, sizes: Sequence[Dim], harmless: bool = False) -> list[Value]:
    axis = x.axis(axis)
    *starts, total = itertools.accumulate(sizes, initial=0)
    low, high = [total, x.shape[axis], *[0] * len(sizes)], [x.shape[axis], total, *sizes]
    net.require_dims(low, high, "parts that make up the whole axis", harmless)
    mode: SliceMode = "FILL" if harmless and not dims.always_ordered(low, high) else "STRICT_BOUNDS"
    parts = zip(starts, sizes, strict=True)
    return [net.narrow(x, axis, start, fitted(size, x.shape[axis]), mode=mode) for start, size in parts]
