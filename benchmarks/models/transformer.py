"""The parts that the text and vision transformers share."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np


def block(
    x: keras.KerasTensor, heads: int, name: str, norm_first: bool, epsilon: float, **masks: Any
) -> keras.KerasTensor:
    """Self-attention and a two-layer perceptron, each on a residual path. `masks` go to the attention."""
    width = x.shape[-1]
    attention = keras.layers.MultiHeadAttention(heads, width // heads, name=f"{name}_attention")
    widen = keras.layers.Dense(4 * width, "gelu", name=f"{name}_widen")
    narrow = keras.layers.Dense(width, name=f"{name}_narrow")
    for index, part in enumerate([lambda y: attention(y, y, **masks), lambda y: narrow(widen(y))]):
        norm = keras.layers.LayerNormalization(epsilon=epsilon, name=f"{name}_norm{index}")
        x = x + part(norm(x)) if norm_first else norm(x + part(x))
    return x


def randomised(model: keras.Model) -> keras.Model:
    """Move biases and norms off Keras's zeros and ones, which would hide a dropped add or multiply."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if weight.name in ("bias", "beta", "gamma"):
            weight.assign_add(rng.normal(0, 0.02, weight.shape).astype(weight.dtype))
    return model
