"""Activation functions."""

from tftrt_dyn.converters.special import log_of_one_plus
from tftrt_dyn.network import Network, Node, Precision, Value, register_converter


@register_converter("Relu", precision=Precision.FOLLOWS)
def relu(net: Network, node: Node, x: Value) -> Value:
    return net.activation("RELU", x) if x.is_float else net.maximum(x, 0)


@register_converter("Relu6", precision=Precision.FOLLOWS)
def relu6(net: Network, node: Node, x: Value) -> Value:
    return net.minimum(relu(net, node, x), 6)  # TensorRT's CLIP would turn a NaN into 6.


@register_converter("LeakyRelu", precision=Precision.FOLLOWS)
def leaky_relu(net: Network, node: Node, x: Value) -> Value:
    return net.activation("LEAKY_RELU", x, node["alpha"])


@register_converter("Sigmoid", "Tanh", "Softsign", precision=Precision.FOLLOWS)
def bounded(net: Network, node: Node, x: Value) -> Value:
    return net.activation(node.op.upper(), x)


@register_converter("Elu", precision=Precision.FOLLOWS)
def elu(net: Network, node: Node, x: Value) -> Value:
    return net.activation("ELU", x, 1)


@register_converter("Selu", precision=Precision.FOLLOWS)
def selu(net: Network, node: Node, x: Value) -> Value:
    return net.activation("SELU", x, 1.6732632423543772, 1.0507009873554805)


@register_converter("Softplus", precision=Precision.FOLLOWS)
def softplus(net: Network, node: Node, x: Value) -> Value:
    """In a form that neither overflows for large inputs nor rounds to zero for very negative ones."""
    wide = net.widened(x)
    return net.cast(net.maximum(wide, 0) + log_of_one_plus(net, net.unary("EXP", -abs(wide))), x.dtype)


@register_converter("Softmax", precision=Precision.FOLLOWS)
def softmax(net: Network, node: Node, logits: Value) -> Value:
    return net.softmax(logits)
