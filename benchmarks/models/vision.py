"""Image models with seeded random weights. Each takes `image`, of any batch size, height and width."""

from __future__ import annotations

import functools

import keras
import numpy as np
import tensorflow as tf


def images(batch: int, height: int, width: int, seed: int = 0) -> np.ndarray:
    """Pixels in 0..255, with structure at several scales. Plain noise would pool to the same features every time."""
    rng = np.random.default_rng(seed)
    with tf.device("/CPU:0"):
        layers = [tf.image.resize(rng.random((batch, size, size, 3)), [height, width]) for size in (1, 4, 16, 64)]
    return np.mean(layers, 0, np.float32) * 255


def application(name: str, classes: int = 1000, fitted_size: int = 96) -> keras.Model:
    """A classifier from `keras.applications`, such as "ResNet50". Its head pools, so that any size fits."""
    keras.utils.set_random_seed(0)
    image = keras.Input((None, None, 3), name="image")
    build = functools.partial(getattr(keras.applications, name), include_top=False, weights=None, pooling="avg")
    if name.startswith("NASNet"):  # Keras wires it by comparing known sizes. This wiring suits multiples of 32.
        body = keras.models.clone_model(build(input_shape=(224, 224, 3)), image)
    else:
        body = build(input_tensor=image)
    features = fit_statistics(body, images(8, fitted_size, fitted_size))
    head = keras.layers.Dense(classes, activation="softmax")
    model = keras.Model(image, {"probabilities": head(body.output)})
    # Centred logits of unit spread, so that the top class depends on the image.
    kernel = head.get_weights()[0]
    kernel /= (features @ kernel).std(0).mean()
    head.set_weights([kernel, -features.mean(0) @ kernel])
    return model


def unet(classes: int = 2, filters: int = 32, levels: int = 4, transposed: bool = True) -> keras.Model:
    """The classic U-Net, with batch norm. Height and width must be multiples of `2 ** levels`."""
    keras.utils.set_random_seed(0)
    x = image = keras.Input((None, None, 3), name="image")
    skips = []
    for level in range(levels):
        skips.append(_double_convolution(x, filters << level))
        x = keras.layers.MaxPooling2D()(skips[-1])
    x = _double_convolution(x, filters << levels)
    for skip in reversed(skips):
        if transposed:
            x = keras.layers.Conv2DTranspose(skip.shape[-1], 2, 2)(x)
        else:
            x = keras.layers.UpSampling2D(interpolation="bilinear")(x)
        x = _double_convolution(keras.layers.Concatenate()([skip, x]), skip.shape[-1])
    model = keras.Model(image, {"logits": keras.layers.Conv2D(classes, 1)(x)})
    fit_statistics(model, images(4, 4 << levels, 4 << levels))
    return model


def _double_convolution(x: keras.KerasTensor, filters: int) -> keras.KerasTensor:
    for _ in range(2):
        x = keras.layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        x = keras.layers.ReLU()(keras.layers.BatchNormalization()(x))
    return x


def fit_statistics(model: keras.Model, batch: np.ndarray) -> np.ndarray:
    """Give each batch norm the statistics of `batch`, and return the model's output for it.

    With Keras's initial values the signal dies out, and the output is the same for every input.
    """
    rng = np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            # Keeps most units active. A deep random network is otherwise chaotic, as no trained one is.
            layer.beta.assign(rng.uniform(0.5, 1.5, layer.beta.shape))
        elif isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
        elif type(layer).__name__ == "LayerScale":  # ConvNeXt's blocks start switched off.
            layer.gamma.assign(rng.uniform(0.5, 1.0, layer.gamma.shape))
    with tf.device("/CPU:0"):
        return np.asarray(keras.tree.flatten(model(batch, training=True))[0])
