"""Activation functions."""

from tftrt_dyn.network import Network, Node, Precision, Value, register_converter


@register_converter("Relu", precision=Precision.FOLLOWS)
def relu(net: Network, node: Node, x: Value) -> Value:
    return net.activation("RELU", x) if x.is_float else net.maximum(x, 0)


@register_converter("Softmax", precision=Precision.FOLLOWS)
def softmax(net: Network, node: Node, logits: Value) -> Value:
    return net.softmax(logits)
