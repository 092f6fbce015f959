"""Functions that TensorRT lacks. Each is computed in float32, and keeps its relative accuracy where it is small."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from tftrt_dyn.network import Network, Node, Value, register_converter

_SERIES_RADIUS = 0.25
_LOG_SERIES = [2 / n for n in (1, 3, 5, 7)]  # log(1 + x) = 2 atanh(s), for s = x / (2 + x), in powers of s².
_EXP_SERIES = [1 / math.factorial(n) for n in range(1, 8)]
_INTEGER_EXPONENT_BITS = 6


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


@functools.cache
def _erfc_series() -> list[float]:
    """erfc(z) exp(z²) / t in powers of t - 1/2, where t = 2 / (2 + z). It is fitted until erfc underflows."""

    def smooth_part(shifted: float) -> float:
        z = 2 / (shifted + 0.5) - 2
        return math.erfc(z) * math.exp(z * z) / (shifted + 0.5)

    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(smooth_part), 9, [-0.34, 0.5])
    return [float(coefficient.real) for coefficient in fit.convert(kind=np.polynomial.Polynomial).coef]


def log_of_one_plus(net: Network, x: Value) -> Value:
    s = x / (x + 2)
    return net.select(abs(x) < _SERIES_RADIUS, s * _polynomial(s * s, _LOG_SERIES), net.unary("LOG", x + 1))


@register_converter("Log1p")
def log1p(net: Network, node: Node, x: Value) -> Value:
    return net.cast(log_of_one_plus(net, net.widened(x)), x.dtype)


@register_converter("Expm1")
def expm1(net: Network, node: Node, x: Value) -> Value:
    wide = net.widened(x)
    near_zero = wide * _polynomial(wide, _EXP_SERIES)
    return net.cast(net.select(abs(wide) < _SERIES_RADIUS, near_zero, net.unary("EXP", wide) - 1), x.dtype)


@register_converter("Xlogy", "Xlog1py")
def x_times_log(net: Network, node: Node, x: Value, y: Value) -> Value:
    logarithm = net.unary("LOG", y) if node.op == "Xlogy" else log1p(net, node, y)
    return net.select(net.equal(x, 0), 0, x * logarithm)


@register_converter("Erfc")
def erfc(net: Network, node: Node, x: Value) -> Value:
    z = abs(net.widened(x))
    t = 2 / (z + 2)
    tail = net.unary("EXP", -(z * z)) * t * _polynomial(t - 0.5, _erfc_series())
    return net.cast(net.select(x < 0, 2 - tail, tail), x.dtype)


@register_converter("Atan2")
def atan2(net: Network, node: Node, y: Value, x: Value) -> Value:
    def has_sign_bit(value: Value) -> Value:
        return (value < 0) | (1 / value < 0)

    dtype, y, x = y.dtype, net.widened(y), net.widened(x)
    # 0 / 0 and inf / inf have angles too.
    slope = net.select(net.equal(abs(y), abs(x)), net.cast(abs(y) > 0, y.dtype), abs(y / x))
    angle = net.unary("ATAN", slope)
    angle = net.select(has_sign_bit(x), math.pi - angle, angle)
    return net.cast(net.select(has_sign_bit(y), -angle, angle), dtype)


@register_converter("Pow", limits="TensorFlow handles a call with a computed integer exponent outside 0 to 63.")
def power(net: Network, node: Node, base: Value, exponent: Value) -> Value:
    if exponent.is_constant and not exponent.rank and (count := exponent.as_constant("the exponent")) in (1, 2, 3):
        return functools.reduce(operator.mul, [base] * int(count))
    return net.binary("POW", base, exponent) if base.is_float else _integer_power(net, base, exponent)


def _integer_power(net: Network, base: Value, exponent: Value) -> Value:
    """By squaring, which wraps around as TensorFlow does. TensorRT's own power saturates."""
    bits = _INTEGER_EXPONENT_BITS
    if exponent.is_constant:
        bits = int(exponent.as_constant("the exponent").max(initial=1)).bit_length()
    net.require((exponent >= 0) & (exponent <= 2**bits - 1), f"an integer exponent from 0 to {2**bits - 1}")
    factors = []
    for bit in range(bits):
        factors.append(net.select(net.equal(exponent // 2**bit % 2, 1), base, 1))
        base = base * base
    return functools.reduce(operator.mul, factors)
