"""Ops that read a tensor's shape."""

import itertools

from tftrt_dyn.network import Network, Node, Precision, Value, dims, int32, register_converter


@register_converter("Shape", "ShapeN", precision=Precision.FOLLOWS)
def shape(net: Network, node: Node, *tensors: Value) -> list[Value]:
    return [net.from_dims(x.shape, node["out_type"]) for x in tensors]


@register_converter("Size", precision=Precision.FOLLOWS)
def size(net: Network, node: Node, x: Value) -> Value:
    return net.from_dims(x.size, node["out_type"])


@register_converter("Rank", precision=Precision.FOLLOWS)
def rank(net: Network, node: Node, x: Value) -> Value:
    return net.constant(x.rank, int32)


@register_converter("BroadcastArgs")
def broadcast_args(net: Network, node: Node, first: Value, second: Value) -> Value:
    sizes = []
    for a, b in itertools.zip_longest(first.as_dims()[::-1], second.as_dims()[::-1], fillvalue=1):
        net.require(net.dims_equal((a - 1) * (b - 1) * (a - b), 0), "shapes that broadcast")
        # Sizes that broadcast are equal, or one of them is 1.
        known = [size for size in (a, b) if a == b or (isinstance(size, int) and size != 1)]
        sizes.append(known[0] if known else a * b if 1 in (a, b) else dims.minimum(dims.maximum(a, b), a * b))
    return net.from_dims(sizes[::-1], first.dtype)
