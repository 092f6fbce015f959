"""Simulated quantisation, as float arithmetic with TensorFlow's nudging and rounding. Constants fold on the host."""

from typing import NamedTuple

import numpy as np

from tftrt_dyn.converters.bounds import integer
from tftrt_dyn.network import Network, Node, Unsupported, Value, float32, register_converter


class Grid(NamedTuple):
    """The multiples of `step` from `low` to `high`. `per_unit` is 1 / `step`, rounded as TensorFlow rounds it."""

    low: Value
    high: Value
    step: Value
    per_unit: Value

    def clamp(self, net: Network, x: Value) -> Value:
        return net.maximum(net.minimum(x, self.high), self.low)


def levels(bits: int, signed: bool, narrow: bool) -> tuple[int, int]:
    """The lowest and the highest integer that is used."""
    lowest = -(1 << (bits - 1)) if signed else 0
    return lowest + narrow, lowest + (1 << bits) - 1


def nudged_grid(net: Network, low: Value, high: Value, lowest: int, highest: int) -> Grid:
    """FakeQuant's grid: the range is moved until zero lies on it."""
    step = (high - low) / (highest - lowest)
    exact = net.minimum(net.maximum(lowest - low / step, lowest), highest)
    below = net.unary("FLOOR", exact)
    zero_point = net.select(exact - below < 0.5, below, below + 1)
    return Grid((lowest - zero_point) * step, (highest - zero_point) * step, step, (highest - lowest) / (high - low))


def symmetric_grid(net: Network, low: Value, high: Value, lowest: int, highest: int) -> Grid:
    """QuantizeAndDequantize's grid: zero is level 0, and the end that needs the larger step decides."""
    unbounded = np.finfo(float32).max
    from_low = net.select(low * lowest > 0, lowest / low, unbounded)
    from_high = net.select(high * highest > 0, highest / high, unbounded)
    low_decides = from_low < from_high
    step = net.select(low_decides, low / lowest, high / highest)
    low, high = net.select(low_decides, low, step * lowest), net.select(low_decides, step * highest, high)
    return Grid(low, high, step, net.minimum(from_low, from_high))


@register_converter("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(net: Network, node: Node, x: Value, *limits: Value) -> Value:
    if not 2 <= node["num_bits"] <= 16:
        raise Unsupported(f"num_bits must be from 2 to 16, not {node['num_bits']}")
    low, high = limits or (net.constant(node["min"], float32), net.constant(node["max"], float32))
    if not limits:
        net.require(low < high, "a min below its max")
    grid = nudged_grid(net, low, high, *levels(node["num_bits"], False, node["narrow_range"]))
    above_low = grid.clamp(net, x) - grid.low
    # The kernels differ here, which decides near ties.
    level = above_low / grid.step if node.op == "FakeQuantWithMinMaxVars" else above_low * grid.per_unit
    zero_level = net.unary("FLOOR", 0.5 - grid.low * grid.per_unit)
    rounded = net.unary("FLOOR", level - zero_level + 0.5) * grid.step
    is_unset = net.equal(low, 0) & net.equal(high, 0)
    if is_unset.is_constant and not is_unset.as_constant("the range").any():
        return rounded
    return net.select(is_unset, 0, rounded)


@register_converter(
    "QuantizeAndDequantizeV2",
    "QuantizeAndDequantizeV3",
    "QuantizeAndDequantizeV4",
    limits="float32 only. num_bits must be a constant.",
)
def quantize_and_dequantize(
    net: Network, node: Node, x: Value, low: Value, high: Value, num_bits: Value | None = None
) -> Value:
    bits = node["num_bits"] if num_bits is None else integer(num_bits, "num_bits")
    if x.dtype != float32 or not 0 < bits < 62:
        raise Unsupported(f"it takes float32 and 1 to 61 bits, not {x.dtype.name} and {bits}")
    signed = node["signed_input"]
    grid = symmetric_grid(net, *_range(net, node, x, low, high), *levels(bits, signed, signed and node["narrow_range"]))
    level = (grid.clamp(net, x) if node["range_given"] else x) * grid.per_unit
    half_up = node.get("round_mode") == "HALF_UP"
    return (net.unary("FLOOR", level + 0.5) if half_up else net.unary("ROUND", level)) * grid.step


def _range(net: Network, node: Node, x: Value, low: Value, high: Value) -> tuple[Value, Value]:
    """The ends of the range to quantise, shaped to broadcast against `x`."""
    channels = node["axis"]  # -1 stands for one range for the whole tensor.
    if not -1 <= channels < x.rank:
        raise Unsupported(f"the axis must be from -1 to {x.rank - 1}, not {channels}")
    if not node["range_given"]:
        others = [axis for axis in range(x.rank) if axis != channels]
        return net.reduce("MIN", x, others, keep_dims=True), net.reduce("MAX", x, others, keep_dims=True)
    if channels == -1:
        net.require(low <= high, "an input_min no greater than its input_max")
    shape = [size if axis == channels else 1 for axis, size in enumerate(x.shape)]
    return net.reshape(low, shape), net.reshape(high, shape)
