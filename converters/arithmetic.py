"""Sums, products and extremes, element by element. Integers that are dims stay dims."""

import functools
import operator

from tftrt_dyn.converters.bounds import require_equal
from tftrt_dyn.network import Network, Node, Precision, Value, register_converter


@register_converter("Add", "AddV2", "AddN", "AccumulateNV2", precision=Precision.FOLLOWS)
def add(net: Network, node: Node, *terms: Value) -> Value:
    return functools.reduce(operator.add, terms)


@register_converter("BiasAdd", "BiasAddV1", precision=Precision.FOLLOWS)
def bias_add(net: Network, node: Node, x: Value, bias: Value) -> Value:
    trailing = x.rank - 2 if node.get("data_format") == "NCHW" else 0
    return x + net.reshape(bias, [*bias.shape, *[1] * trailing])


@register_converter("Sub", precision=Precision.FOLLOWS)
def subtract(net: Network, node: Node, x: Value, y: Value) -> Value:
    return x - y


@register_converter("Mul", precision=Precision.FOLLOWS)
def multiply(net: Network, node: Node, x: Value, y: Value) -> Value:
    return x * y


@register_converter("MulNoNan", precision=Precision.FOLLOWS)
def multiply_no_nan(net: Network, node: Node, x: Value, y: Value) -> Value:
    return net.select(net.equal(y, 0), 0, x * y)


@register_converter("Neg", precision=Precision.FOLLOWS)
def negative(net: Network, node: Node, x: Value) -> Value:
    return -x


@register_converter("Abs", precision=Precision.FOLLOWS)
def absolute(net: Network, node: Node, x: Value) -> Value:
    return net.maximum(x, -x) if x.is_symbolic else abs(x)


@register_converter("Sign", precision=Precision.FOLLOWS)
def sign(net: Network, node: Node, x: Value) -> Value:
    if x.is_float:  # Zeros and NaNs stay as they are.
        return net.select(x > 0, 1, net.select(x < 0, -1, x))
    return net.minimum(net.maximum(x, -1), 1)


@register_converter("Square")
def square(net: Network, node: Node, x: Value) -> Value:
    return x * x


@register_converter("SquaredDifference")
def squared_difference(net: Network, node: Node, x: Value, y: Value) -> Value:
    return square(net, node, x - y)


@register_converter(
    "Maximum",
    "Minimum",
    precision=Precision.FOLLOWS,
    limits="Where neither operand is a constant, a NaN in the second is skipped.",
)
def extreme(net: Network, node: Node, x: Value, y: Value) -> Value:
    if x.is_constant:  # TensorRT passes on a NaN only from the left.
        x, y = y, x
    return net.maximum(x, y) if node.op == "Maximum" else net.minimum(x, y)


@register_converter("ClipByValue", precision=Precision.FOLLOWS)
def clip_by_value(net: Network, node: Node, x: Value, low: Value, high: Value) -> Value:
    return net.maximum(net.minimum(x, high), low)


@register_converter("Cross")
def cross(net: Network, node: Node, a: Value, b: Value) -> Value:
    def rotated(x: Value, steps: int) -> Value:
        return net.gather(x, net.constant([(axis + steps) % 3 for axis in range(3)]), -1)

    require_equal(net, [a.shape[-1], b.shape[-1]], [3, 3], "vectors of length 3")
    return rotated(a, 1) * rotated(b, 2) - rotated(a, 2) * rotated(b, 1)
