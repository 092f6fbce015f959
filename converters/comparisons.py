"""Comparisons, logic and selection."""

import operator
from collections.abc import Callable

import numpy as np

from tftrt_dyn.network import Network, Node, Precision, Value, boolean, dims, register_converter

_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "Equal": lambda x, y: x.net.equal(x, y),
    "NotEqual": lambda x, y: ~x.net.equal(x, y),
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
}


@register_converter(*_COMPARISONS)
def compare(net: Network, node: Node, x: Value, y: Value) -> Value:
    comparison = _COMPARISONS[node.op]
    if any(each.is_symbolic for each in (x, y)) and (gaps := x - y).array is not None:
        # Dims often compare alike for every input, as in `size >= 0`. Try each sign that their gaps can have.
        low, high = np.sign([dims.bounds(gap) for gap in gaps.as_dims()]).reshape(-1, 2).T
        signs = net.constant([low, np.clip(0, low, high), high], x.dtype)
        outcomes = comparison(signs, net.constant(0, x.dtype)).as_constant("a comparison of constants")
        if (outcomes == outcomes[0]).all():
            return net.reshape(net.constant(outcomes[0], boolean), gaps.shape)
    return comparison(x, y)


@register_converter("ApproximateEqual")
def approximate_equal(net: Network, node: Node, x: Value, y: Value) -> Value:
    return abs(x - y) <= node["tolerance"]


@register_converter("IsNan")
def is_nan(net: Network, node: Node, x: Value) -> Value:
    return net.unary("ISNAN", x)


@register_converter("IsInf")
def is_inf(net: Network, node: Node, x: Value) -> Value:
    return net.unary("ISINF", x)


@register_converter("IsFinite")
def is_finite(net: Network, node: Node, x: Value) -> Value:
    return ~(is_nan(net, node, x) | is_inf(net, node, x))


@register_converter("LogicalAnd")
def logical_and(net: Network, node: Node, x: Value, y: Value) -> Value:
    return x & y


@register_converter("LogicalOr")
def logical_or(net: Network, node: Node, x: Value, y: Value) -> Value:
    return x | y


@register_converter("LogicalNot")
def logical_not(net: Network, node: Node, x: Value) -> Value:
    return ~x


@register_converter("Select", "SelectV2", precision=Precision.FOLLOWS)
def select(net: Network, node: Node, condition: Value, then: Value, otherwise: Value) -> Value:
    if node.op == "Select" and condition.rank == 1:  # It picks whole rows.
        condition = net.reshape(condition, [*condition.shape, *[1] * (then.rank - 1)])
    return net.select(condition, then, otherwise)
