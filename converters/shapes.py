"""Ops that read a tensor's shape."""

from tftrt_dyn.network import Network, Node, Precision, Value, int32, register_converter


@register_converter("Shape", "ShapeN", precision=Precision.FOLLOWS)
def shape(net: Network, node: Node, *tensors: Value) -> list[Value]:
    return [net.from_dims(x.shape, node["out_type"]) for x in tensors]


@register_converter("Size", precision=Precision.FOLLOWS)
def size(net: Network, node: Node, x: Value) -> Value:
    return net.from_dims(x.size, node["out_type"])


@register_converter("Rank", precision=Precision.FOLLOWS)
def rank(net: Network, node: Node, x: Value) -> Value:
    return net.constant(x.rank, int32)
