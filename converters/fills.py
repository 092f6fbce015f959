"""Ops that make a tensor from a few numbers, or repeat one."""

from tftrt_dyn.converters.bounds import checked_broadcast, lengths, per_axis, require_ceilings
from tftrt_dyn.network import (
    Network,
    Node,
    Precision,
    Unsupported,
    Value,
    dims,
    float32,
    int64,
    register_converter,
)

_SIZES = "A size that is computed from data needs an upper limit."
_LONGEST_RANGE = 2**24  # Beyond it, float32 cannot count.


@register_converter("Fill", precision=Precision.FOLLOWS, limits=_SIZES)
def fill(net: Network, node: Node, shape: Value, value: Value) -> Value:
    return net.broadcast_to(net.reshape(value, []), lengths(net, shape.as_dims()))


@register_converter("Empty", precision=Precision.FOLLOWS, limits=_SIZES)
def empty(net: Network, node: Node, shape: Value) -> Value:
    return net.full(lengths(net, shape.as_dims()), 0, node["dtype"])


@register_converter("ZerosLike", "OnesLike", precision=Precision.FOLLOWS)
def constant_like(net: Network, node: Node, x: Value) -> Value:
    return net.full(x.shape, node.op == "OnesLike", x.dtype)


@register_converter("BroadcastTo", precision=Precision.FOLLOWS, limits=_SIZES)
def broadcast_to(net: Network, node: Node, x: Value, shape: Value) -> Value:
    return checked_broadcast(net, x, lengths(net, shape.as_dims()))


@register_converter("Tile", precision=Precision.FOLLOWS, limits=_SIZES)
def tile(net: Network, node: Node, x: Value, multiples: Value) -> Value:
    return net.tile(x, lengths(net, per_axis(x, multiples, "multiples")))


@register_converter("Range", limits=f"Floats must be float32. {_SIZES}")
def range_(net: Network, node: Node, start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = (net.reshape(x, []) for x in (start, limit, delta))
    what = "a step that leads from the start to the limit"
    if start.is_float:
        if start.dtype != float32:
            raise Unsupported(f"a range of floats must be float32, not {start.dtype.name}")
        steps = (limit - start) / delta
        net.require((steps >= 0) & (steps < _LONGEST_RANGE), what)
        [count] = net.cast(net.unary("CEIL", steps), int64).as_dims()
        require_ceilings(net, [count])
        return net.sequence(dims.clamp(count, 0, _LONGEST_RANGE), start, delta)
    [first], [last], [stride] = start.as_dims(), limit.as_dims(), delta.as_dims()
    distance, step = dims.if_negative(stride, first - last, last - first), dims.maximum(stride, -stride)
    if step == 1:
        return net.sequence(lengths(net, [distance])[0], start, delta)
    require_ceilings(net, [distance])
    net.require_dims([0, 1], [distance, step], what)
    return net.sequence(dims.ceil_div(dims.maximum(distance, 0), dims.maximum(step, 1)), start, delta)


@register_converter("LinSpace")
def lin_space(net: Network, node: Node, start: Value, stop: Value, num: Value) -> Value:
    [count] = num.as_dims()
    require_ceilings(net, [count])
    net.require_dims([1], [count], "at least one number")
    count, gaps = dims.maximum(count, 1), dims.maximum(count - 1, 1)
    return net.select(net.iota(count) < gaps, net.sequence(count, start, (stop - start) / gaps), stop)
