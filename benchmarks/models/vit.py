"""A vision transformer with seeded random weights. It takes `image`, of any batch size, height and width."""

from __future__ import annotations

import keras
import tensorflow as tf

from benchmarks.models.transformer import block, randomised


class Tokens(keras.layers.Layer):
    """A class token, then the patches with their position embeddings, which are resized to the grid at hand."""

    def __init__(self, trained_grid: int) -> None:
        super().__init__()
        self.trained_grid = trained_grid

    def build(self, shape: tuple[int | None, ...]) -> None:
        grid, width = self.trained_grid, shape[-1]
        self.positions = self.add_weight((1, grid, grid, width), "random_normal", name="positions")
        self.first = self.add_weight((1, 1, width), "random_normal", name="class_token")

    def call(self, patches: tf.Tensor) -> tf.Tensor:
        size = tf.shape(patches)
        positions = tf.cast(tf.image.resize(self.positions, size[1:3], "bicubic"), patches.dtype)
        flat = tf.reshape(patches + positions, [size[0], -1, patches.shape[-1]])
        return tf.concat([tf.tile(self.first, [size[0], 1, 1]), flat], 1)


def vit(layers: int = 12, width: int = 768, heads: int = 12, patch: int = 16, classes: int = 1000) -> keras.Model:
    """ViT-B/16 by default. Pixels are in 0..255, and it returns `logits`."""
    keras.utils.set_random_seed(0)
    image = keras.Input((None, None, 3), name="image")
    patches = keras.layers.Conv2D(width, patch, patch)(keras.layers.Rescaling(1 / 127.5, -1)(image))
    x = Tokens(trained_grid=14)(patches)
    for index in range(layers):
        x = block(x, heads, f"block{index}", norm_first=True, epsilon=1e-6)
    first = keras.layers.LayerNormalization(epsilon=1e-6)(x[:, 0])
    return randomised(keras.Model(image, {"logits": keras.layers.Dense(classes)(first)}))
