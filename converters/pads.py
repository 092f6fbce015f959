"""Padding with a number, or with a mirror image."""

from tftrt_dyn.converters.bounds import require_ceilings
from tftrt_dyn.network import Dim, Network, Node, Precision, Unsupported, Value, dims, register_converter


@register_converter("Pad", "PadV2", precision=Precision.FOLLOWS)
def pad(net: Network, node: Node, x: Value, paddings: Value, value: Value | None = None) -> Value:
    return net.pad(x, _amounts(net, x, paddings), fill=value)


@register_converter("MirrorPad", precision=Precision.FOLLOWS)
def mirror_pad(net: Network, node: Node, x: Value, paddings: Value) -> Value:
    amounts, reflects = _amounts(net, x, paddings), node["mode"] == "REFLECT"
    for length, pair in zip(x.shape, amounts, strict=True):
        if pair != (0, 0):
            net.require_dims(pair, [length - reflects] * 2, "padding that is no longer than what it mirrors")
    if reflects:
        return net.pad(x, amounts, "REFLECT")
    for axis, (length, (before, after)) in enumerate(zip(x.shape, amounts, strict=True)):
        if (before, after) != (0, 0):
            at = net.iota(before + length + after) - before
            x = net.gather(x, net.minimum(net.maximum(at, -1 - at), -at + (2 * length - 1)), axis)
    return x


def _amounts(net: Network, x: Value, paddings: Value) -> list[tuple[Dim, Dim]]:
    flat = paddings.as_dims()
    if len(flat) != 2 * x.rank:
        raise Unsupported(f"paddings must have the shape [{x.rank}, 2], not {list(paddings.shape)}")
    require_ceilings(net, flat)
    net.require_dims([0] * len(flat), flat, "padding that is not negative")
    flat = [dims.maximum(amount, 0) for amount in flat]
    return list(zip(flat[::2], flat[1::2], strict=True))
