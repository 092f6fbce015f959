"""Layers that work element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tftrt_dyn.network.elementwise import BINARY
from tftrt_dyn.testing.layers.registry import evaluates

Array = np.ndarray


def _erf(x: Array) -> Array:
    """Interpolated, as numpy has none. The error is below 1e-8, and relative near 0."""
    return np.where(np.abs(x) < 6, x * np.interp(np.abs(x), _ERF_GRID, _ERF_RATIO), np.sign(x))


_ERF_GRID = np.linspace(1e-12, 6, 1 << 15)
_ERF_RATIO = np.array([math.erf(x) / x for x in _ERF_GRID])

_TRIGONOMETRY = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_UNARY: dict[str, Callable[[Array], Array]] = {
    **{name.upper(): getattr(np, name) for name in (*_TRIGONOMETRY, "exp", "log", "sqrt", "abs", "ceil", "floor")},
    **{f"A{name.upper()}": getattr(np, f"arc{name}") for name in _TRIGONOMETRY},
    "SIGN": np.sign,
    "RECIP": np.reciprocal,
    "NEG": np.negative,
    "ERF": _erf,
    "NOT": np.logical_not,
    "ROUND": np.rint,
    "ISINF": np.isinf,
    "ISNAN": np.isnan,
}
_ACTIVATIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "RELU": lambda x, a, b: np.maximum(x, 0),
    "SIGMOID": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "TANH": lambda x, a, b: np.tanh(x),
    "LEAKY_RELU": lambda x, a, b: np.where(x >= 0, x, a * x),
    "ELU": lambda x, a, b: np.where(x >= 0, x, a * np.expm1(x)),
    "SELU": lambda x, a, b: b * np.where(x > 0, x, a * np.expm1(x)),
    "SOFTSIGN": lambda x, a, b: x / (1 + np.abs(x)),
    "SOFTPLUS": lambda x, a, b: a * np.logaddexp(b * x, 0),
    "CLIP": lambda x, a, b: np.fmax(np.fmin(x, b), a),  # A NaN becomes the upper limit.
    "HARD_SIGMOID": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "GELU_ERF": lambda x, a, b: 0.5 * x * (1 + _erf(x * 0.5**0.5)),
    "GELU_TANH": lambda x, a, b: 0.5 * x * (1 + np.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x**3))),
}


@evaluates("CAST", "ICastLayer")
def cast(layer: Any, x: Array) -> Array:
    if x.dtype.kind == "f" and layer.to_type.name in ("INT32", "INT64"):  # The GPU saturates.
        limits = np.iinfo(layer.to_type.name.lower())
        return np.where(x >= limits.max, limits.max, np.nan_to_num(x).clip(limits.min).astype(limits.dtype))
    return x


@evaluates("UNARY", "IUnaryLayer")
def unary(layer: Any, x: Array) -> Array:
    return _UNARY[layer.op.name](x)


@evaluates("ACTIVATION", "IActivationLayer")
def activation(layer: Any, x: Array) -> Array:
    return _ACTIVATIONS[layer.type.name](x, layer.alpha, layer.beta)


@evaluates("ELEMENTWISE", "IElementWiseLayer")
def binary(layer: Any, a: Array, b: Array) -> Array:
    if a.dtype.kind == "f" and layer.op.name in ("MIN", "MAX"):  # A NaN on the right is ignored.
        return np.where(np.isnan(b), a, BINARY[layer.op.name](a, b))
    return BINARY[layer.op.name](a, b)


@evaluates("SELECT", "ISelectLayer")
def select(layer: Any, condition: Array, then: Array, otherwise: Array) -> Array:
    return np.where(condition, then, otherwise)
