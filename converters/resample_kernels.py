"""The weight that each of TensorFlow's resampling kernels gives to a pixel at some distance."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tftrt_dyn.network import Network, Value

BICUBIC_STEPS = 1024  # ResizeBicubic rounds distances to this fraction of a pixel.


def _keys_pieces(a: float, x: Any) -> tuple[Any, Any]:
    """Keys' cubic, as it runs below a distance of 1 and from there to 2."""
    return ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a


def bicubic_table(a: float) -> np.ndarray:
    """The weights of four pixels in a row, for each step from the second to the third."""
    fractions = np.linspace(0, 1, BICUBIC_STEPS + 1)
    near, far = _keys_pieces(a, fractions)[0], _keys_pieces(a, fractions + 1)[1]
    return np.stack([far, near, near[::-1], far[::-1]], 1).astype(np.float32)


def _joined(net: Network, x: Value, near: Value, far: Value) -> Value:
    return net.select(x < 1, near, net.select(x < 2, far, 0))


def _keys(net: Network, x: Value) -> Value:
    return _joined(net, x, *_keys_pieces(-0.5, x))


def _mitchell(net: Network, x: Value) -> Value:
    return _joined(net, x, (7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9)


def _lanczos(radius: int, net: Network, x: Value) -> Value:
    angle = x * math.pi
    wave = radius * net.unary("SIN", angle) * net.unary("SIN", angle / radius) / (angle * angle)
    return net.select(x > radius, 0, net.select(x > 1e-3, wave, 1))


def _gaussian(net: Network, x: Value) -> Value:
    return net.select(x < 1.5, net.unary("EXP", x * x * -2), 0)


def _box(net: Network, x: Value) -> Value:
    return net.select(x > 0.5, 0, net.cast(x < 0.5, x.dtype) * 0.5 + 0.5)


def _triangle(net: Network, x: Value) -> Value:
    return net.maximum(1 - x, 0)


# The radius and the function, by ScaleAndTranslate's names.
KERNELS: dict[str, tuple[float, Callable[[Network, Value], Value]]] = {
    **{f"lanczos{radius}": (radius, functools.partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, _gaussian),
    "box": (1, _box),
    "triangle": (1, _triangle),
    "keyscubic": (2, _keys),
    "mitchellcubic": (2, _mitchell),
}
