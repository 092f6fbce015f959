"""Quotients and remainders, with TensorFlow's rounding."""

import math

import numpy as np

from tftrt_dyn.network import Network, Node, Value, dims, float32, int32, int64, register_converter

_BY_ZERO = "TensorFlow handles a call that divides an integer by zero."
_REMAINDER_LIMITS = "TensorFlow handles a call with a zero divisor, or with a float quotient beyond 2^36."
_LOWEST_EXPONENT = -100
# What makes a whole number of a float32 with each exponent, even if the exponent was guessed one too high.
_SCALES = np.exp2(24.0 - np.arange(_LOWEST_EXPONENT, 129))


def _require_divisor(net: Network, x: Value, y: Value) -> None:
    if not y.is_float and not (y.is_symbolic and x.array is not None):
        net.require(~net.equal(y, 0), "an integer divisor other than zero")


def _truncated_quotient(net: Network, x: Value, y: Value) -> Value:
    """Of integers. Dims only floor, so the part above zero and the part below it are divided apart."""
    if x.array is not None and y.array is not None and all(dims.bounds(size)[0] >= 0 for size in y.as_dims()):
        return net.maximum(x, 0) // y - net.maximum(-x, 0) // y
    return x / y


def _float_remainder(net: Network, x: Value, y: Value) -> Value:
    """C's `fmod`. `x - y * trunc(x / y)` can be off by a whole `y`, so both are scaled to int64, which is exact."""
    dtype, x, y = x.dtype, net.widened(x), net.widened(y)
    fits = (abs(x) < abs(y) * 2.0**36) & (abs(y) > 2.0**_LOWEST_EXPONENT)
    net.require(fits, "a divisor other than zero, and a quotient below 2^36")
    exponent = net.cast(net.unary("LOG", abs(y)) * (1 / math.log(2)) - _LOWEST_EXPONENT, int32)
    scale = net.gather(net.constant(_SCALES, float32), net.minimum(net.maximum(exponent, 0), len(_SCALES) - 1), 0)
    whole_x, whole_y = net.cast(x * scale, int64), net.cast(y * scale, int64)
    remainder = net.cast(whole_x - whole_x / whole_y * whole_y, float32) / scale
    return net.cast(net.select(abs(x) < abs(y), x, remainder), dtype)


@register_converter("Div", "RealDiv", limits=_BY_ZERO)
def divide(net: Network, node: Node, x: Value, y: Value) -> Value:
    _require_divisor(net, x, y)
    return x / y if x.is_float else _truncated_quotient(net, x, y)


@register_converter("TruncateDiv", limits=_BY_ZERO)
def truncate_divide(net: Network, node: Node, x: Value, y: Value) -> Value:
    quotient = divide(net, node, x, y)
    if not x.is_float:
        return quotient
    return net.select(quotient < 0, net.unary("CEIL", quotient), net.unary("FLOOR", quotient))


@register_converter("FloorDiv", limits=_BY_ZERO)
def floor_divide(net: Network, node: Node, x: Value, y: Value) -> Value:
    _require_divisor(net, x, y)
    return net.unary("FLOOR", x / y) if x.is_float else x // y


@register_converter("Mod", "TruncateMod", limits=_REMAINDER_LIMITS)
def truncate_mod(net: Network, node: Node, x: Value, y: Value) -> Value:
    return _float_remainder(net, x, y) if x.is_float else x - divide(net, node, x, y) * y


@register_converter("FloorMod", limits=_REMAINDER_LIMITS)
def floor_mod(net: Network, node: Node, x: Value, y: Value) -> Value:
    if not x.is_float:
        return x - floor_divide(net, node, x, y) * y
    remainder = _float_remainder(net, x, y)
    signs_differ = ((remainder < 0) & (y > 0)) | ((remainder > 0) & (y < 0))
    return net.select(signs_differ, remainder + y, remainder)


@register_converter("Reciprocal", "Inv", limits="Floats only.")
def reciprocal(net: Network, node: Node, x: Value) -> Value:
    return net.unary("RECIP", x)


@register_converter("DivNoNan")
def divide_no_nan(net: Network, node: Node, x: Value, y: Value) -> Value:
    return net.select(net.equal(y, 0), 0, x / y)


@register_converter("Xdivy")
def x_divided_by_y(net: Network, node: Node, x: Value, y: Value) -> Value:
    return net.select(net.equal(x, 0), 0, x / y)
