"""Layers that normalise and quantise."""

from __future__ import annotations

from typing import Any

import numpy as np

from tftrt_dyn.testing.layers.registry import axes_of, evaluates

Array = np.ndarray


@evaluates("NORMALIZATION", "INormalizationLayer")
def normalization(layer: Any, x: Array, scale: Array, shift: Array) -> Array:
    axes = axes_of(layer.axes, x)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + layer.epsilon) * scale + shift


def _along_axis(layer: Any, steps: Array, x: Array) -> Array:
    return steps.reshape(-1, *[1] * (x.ndim - 1 - layer.axis)) if steps.size > 1 else steps


@evaluates("QUANTIZE", "IQuantizeLayer")
def quantize(layer: Any, x: Array, steps: Array) -> Array:
    return np.rint(x / _along_axis(layer, steps, x)).clip(-128, 127)


@evaluates("DEQUANTIZE", "IDequantizeLayer")
def dequantize(layer: Any, levels: Array, steps: Array) -> Array:
    return levels * _along_axis(layer, steps, levels)
