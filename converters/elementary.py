"""Roots, exponentials, logarithms, trigonometry and rounding."""

from tftrt_dyn.network import Network, Node, Value, register_converter

# TensorRT has a unary operation of the same name for each.
_DIRECT = "Sqrt Exp Log Erf Floor Ceil Sin Cos Tan Sinh Cosh Asin Acos Atan Asinh Acosh Atanh"


@register_converter(*_DIRECT.split())
def direct(net: Network, node: Node, x: Value) -> Value:
    return net.unary(node.op.upper(), x)


@register_converter("Rsqrt")
def rsqrt(net: Network, node: Node, x: Value) -> Value:
    return net.unary("RECIP", net.unary("SQRT", x))


@register_converter("Round", "Rint")
def round_half_to_even(net: Network, node: Node, x: Value) -> Value:
    return net.unary("ROUND", x) if x.is_float else x
