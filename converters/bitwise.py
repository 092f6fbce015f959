"""Bitwise ops as exact integer arithmetic, since TensorRT has none."""

import numpy as np

from tftrt_dyn.network import Network, Node, Value, int32, register_converter


def _place_values(net: Network, node: Node) -> Value:
    """What each bit but the sign is worth."""
    return net.constant([1 << bit for bit in range(np.iinfo(node["T"]).max.bit_length())], node["T"])


def _bits(net: Network, node: Node, x: Value) -> Value:
    """All but the sign, along a new last axis."""
    return net.expand_dims(x, -1) // _place_values(net, node) % 2


@register_converter("BitwiseAnd")
def bitwise_and(net: Network, node: Node, x: Value, y: Value) -> Value:
    if y.is_constant and not y.rank:
        mask = int(y.as_constant("the mask"))
        modulus = mask + 1
        if modulus.bit_count() == 1 and 0 < modulus <= np.iinfo(x.dtype).max:  # A mask of the low bits.
            return x % modulus
        if mask == np.iinfo(node["T"]).min:  # A mask of the sign.
            return net.cast(x < 0, x.dtype) * mask
    shared = net.reduce("SUM", _bits(net, node, x) * _bits(net, node, y) * _place_values(net, node), [-1])
    return shared + net.cast((x < 0) & (y < 0), x.dtype) * np.iinfo(node["T"]).min


@register_converter("BitwiseOr", "BitwiseXor")
def bitwise_or(net: Network, node: Node, x: Value, y: Value) -> Value:
    shared = bitwise_and(net, node, x, y)
    return x - shared + (y if node.op == "BitwiseOr" else y - shared)


@register_converter("Invert")
def invert(net: Network, node: Node, x: Value) -> Value:
    return -1 - x


@register_converter("PopulationCount")
def population_count(net: Network, node: Node, x: Value) -> Value:
    return net.cast(net.reduce("SUM", _bits(net, node, x), [-1]), int32) + net.cast(x < 0, int32)


@register_converter("LeftShift", "RightShift")
def shift(net: Network, node: Node, x: Value, distance: Value) -> Value:
    distance = net.minimum(net.maximum(distance, 0), np.iinfo(node["T"]).bits - 1)  # As TensorFlow clamps it.
    # In two steps, as the type cannot hold the sign bit's power of two.
    for part in (distance // 2, distance - distance // 2):
        factor = net.gather(_place_values(net, node), part, 0)
        x = x * factor if node.op == "LeftShift" else x // factor
    return x
