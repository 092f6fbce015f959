"""Running sums and products."""

import operator
from collections.abc import Callable

import numpy as np

from tftrt_dyn.converters.bounds import integer
from tftrt_dyn.converters.special import log_of_one_plus
from tftrt_dyn.network import Network, Node, Value, int32, register_converter

_LONGEST_UNKNOWN_SCAN = 1 << 12
_LIMITS = "The axis must be a constant. If its length is unknown, TensorFlow handles calls with over 4,096."


def _scan(
    net: Network, node: Node, x: Value, axis: Value, combine: Callable[[Value, Value], Value], identity: float
) -> Value:
    """Each step doubles the stretch of elements that every result covers."""
    along = x.axis(integer(axis, "the axis"))
    length = x.shape[along]
    longest = length if isinstance(length, int) else _LONGEST_UNKNOWN_SCAN
    net.require_dims([length], [longest], f"an axis of at most {longest} elements")

    def shifted(value: Value, distance: int) -> Value:
        fill, offset = net.constant(identity, value.dtype), distance if node["reverse"] else -distance
        if value.array is not None and value.rank == 1:  # Dims stay dims, as TensorRT pads no shapes.
            places = [at + offset if 0 <= at + offset < longest else longest for at in range(longest)]
            return net.gather(net.concat([value, net.expand_dims(fill, 0)], 0), net.constant(places, int32), 0)
        return net.slice(value, [offset * (axis == along) for axis in range(x.rank)], x.shape, mode="FILL", fill=fill)

    total = shifted(net.widened(x), 1) if node["exclusive"] else net.widened(x)
    for step in range(max(longest - 1, 0).bit_length()):
        total = combine(total, shifted(total, 1 << step))
    return net.cast(total, x.dtype)


@register_converter("Cumsum", limits="The axis must be a constant.")
def cumsum(net: Network, node: Node, x: Value, axis: Value) -> Value:
    if x.is_symbolic:
        return _scan(net, node, x, axis, operator.add, 0)
    along = x.axis(integer(axis, "the axis"))
    return net.cast(net.cumsum(net.widened(x), along, node["exclusive"], node["reverse"]), x.dtype)


@register_converter("Cumprod", limits=_LIMITS)
def cumprod(net: Network, node: Node, x: Value, axis: Value) -> Value:
    return _scan(net, node, x, axis, operator.mul, 1)


@register_converter("CumulativeLogsumexp", limits=_LIMITS)
def cumulative_logsumexp(net: Network, node: Node, x: Value, axis: Value) -> Value:
    def log_add_exp(a: Value, b: Value) -> Value:
        gap = net.select(net.equal(a, b), 0, abs(a - b))  # Equal infinities have no difference.
        return net.maximum(a, b) + log_of_one_plus(net, net.unary("EXP", -gap))

    return _scan(net, node, x, axis, log_add_exp, -np.inf)
