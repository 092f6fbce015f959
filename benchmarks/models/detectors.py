"""Detectors with seeded random weights. Each takes `image`, as uint8 of any batch size, height and width."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from benchmarks.models import vision

Tensors = dict[str, tf.Tensor]

IMAGE = tf.TensorSpec([None, None, None, 3], tf.uint8, "image")
# An anchor's height and width, in cells of its feature map.
_ANCHOR_SIDES = np.float32([[2, 2], [3, 3], [2, 4], [4, 2], [1.5, 4.5], [4.5, 1.5]])
# MobileNetV2's stages: channels, blocks, stride.
_STAGES = [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]


@dataclass
class Detector:
    """`candidates` maps images to boxes and scores, and can be compiled by XLA in an SSD. `suppress` is the NMS."""

    networks: list[keras.Model]
    candidates: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
    detections: int

    def suppress(self, boxes: tf.Tensor, scores: tf.Tensor) -> Tensors:
        found = tf.image.combined_non_max_suppression(boxes, scores, self.detections, self.detections, 0.5, 0.05)
        return dict(zip(("boxes", "scores", "classes", "count"), found, strict=True))

    def __call__(self, image: tf.Tensor) -> Tensors:
        return self.suppress(*self.candidates(image))

    def export(self, path: str | os.PathLike[str]) -> None:
        module = tf.Module()
        module.weights = [weight.value for network in self.networks for weight in network.weights]
        serve = tf.function(self.__call__, autograph=False).get_concrete_function(IMAGE)
        tf.saved_model.save(module, os.fspath(path), serve)


def images(batch: int, height: int, width: int, seed: int = 0) -> np.ndarray:
    return vision.images(batch, height, width, seed).astype(np.uint8)


def ssd(
    size: int = 320, classes: int = 90, detections: int = 100, small: bool = False, policy: str = "float32"
) -> Detector:
    """SSDLite on MobileNetV2, with 3,234 anchors at the default size. `policy` may be "mixed_float16"."""

    def build(image: keras.KerasTensor) -> list[keras.KerasTensor]:
        maps = _backbone(image, small)
        for channels in [32] if small else [512, 256, 256, 128]:
            maps.append(_unit(_unit(_unit(maps[-1], channels // 2), None, stride=2), channels))
        return [_head(_unit(x, None), 4 + classes) for x in maps]

    network = _fitted(build, size, policy)
    with tf.device("/CPU:0"):
        anchors = np.concatenate([_anchors(*output.shape[1:3]) for output in network.outputs])

    def candidates(image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        maps = network(tf.image.resize(image, [size, size]) / 127.5 - 1)
        levels = [tf.reshape(x, [-1, x.shape[1] * x.shape[2] * len(_ANCHOR_SIDES), 4 + classes]) for x in maps]
        rows = tf.cast(tf.concat(levels, 1), tf.float32)
        return _decode(rows[..., :4], anchors)[:, :, None], tf.sigmoid(rows[..., 4:] - 3)

    return Detector([network], candidates, detections)


def two_stage(classes: int = 90, proposals: int = 300, detections: int = 100, small: bool = False) -> Detector:
    """Faster R-CNN at the image's own size: anchors from its shape, NMS for each image, and a box for each class."""

    def build(image: keras.KerasTensor) -> list[keras.KerasTensor]:
        features = _backbone(image, small)[0]
        return [_unit(features, features.shape[-1], linear=True), _head(_unit(features, None), 5)]

    network = _fitted(build, None, "float32")
    dense = [keras.layers.Dense(32 if small else 1024, activation="tanh"), keras.layers.Dense(5 * classes)]
    head = keras.Sequential([keras.Input((7, 7, network.outputs[0].shape[-1])), keras.layers.Flatten(), *dense])

    def propose(inputs: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        keep = tf.image.non_max_suppression(*inputs, proposals, 0.7)
        return tf.pad(tf.gather(inputs[0], keep), [[0, proposals - tf.size(keep)], [0, 0]])

    def candidates(image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        features, cells = network(tf.cast(image, tf.float32) / 127.5 - 1)
        batch, height, width, _ = tf.unstack(tf.shape(cells))
        rows = tf.reshape(cells, [batch, -1, 5])
        boxes = tf.clip_by_value(_decode(rows[..., :4], _anchors(height, width)), 0.01, 0.99)
        regions = tf.map_fn(propose, (boxes, rows[..., 4]), fn_output_signature=tf.TensorSpec([proposals, 4]))
        regions = tf.reshape(regions, [-1, 4])
        crops = tf.image.crop_and_resize(features, regions, tf.range(batch * proposals) // proposals, [7, 7])
        rows = tf.reshape(head(crops), [-1, proposals, classes, 5])
        low, high = tf.split(tf.reshape(regions, [-1, proposals, 1, 4]), 2, -1)
        is_real = tf.cast(high[..., 0] > 0, tf.float32)
        boxes = _decode(rows[..., :4], tf.concat([(low + high) / 2, high - low], -1))
        return boxes, tf.nn.softmax(2 * rows[..., 4]) * is_real

    return Detector([network, head], candidates, detections)


def _anchors(height: int | tf.Tensor, width: int | tf.Tensor) -> tf.Tensor:
    """[anchors, 4]: centres and sides, as shares of the image."""
    cells = tf.cast(tf.stack(tf.meshgrid(tf.range(height), tf.range(width), indexing="ij"), -1), tf.float32)
    centres = cells[:, :, None] + np.full_like(_ANCHOR_SIDES, 0.5)
    anchors = tf.concat([centres, tf.zeros_like(centres) + _ANCHOR_SIDES], -1)
    return tf.reshape(anchors / tf.cast(tf.stack([height, width] * 2), tf.float32), [-1, 4])


def _decode(offsets: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
    centres = anchors[..., :2] + 0.1 * offsets[..., :2] * anchors[..., 2:]
    halves = 0.5 * tf.exp(0.2 * offsets[..., 2:]) * anchors[..., 2:]
    return tf.concat([centres - halves, centres + halves], -1)


def _unit(x: keras.KerasTensor, channels: int | None, stride: int = 1, linear: bool = False) -> keras.KerasTensor:
    """A pointwise convolution, or without `channels` a depthwise one, with its batch norm and activation."""
    if channels is None:
        x = keras.layers.DepthwiseConv2D(3, stride, "same", use_bias=False)(x)
    else:
        x = keras.layers.Conv2D(channels, 1, use_bias=False)(x)
    x = keras.layers.BatchNormalization()(x)
    return x if linear else keras.layers.ReLU(6)(x)


def _head(x: keras.KerasTensor, numbers: int) -> keras.KerasTensor:
    return _unit(x, len(_ANCHOR_SIDES) * numbers, linear=True)


def _backbone(image: keras.KerasTensor, small: bool) -> list[keras.KerasTensor]:
    """The last two feature maps."""
    x = keras.layers.Conv2D(32, 3, 2, "same", use_bias=False)(image)
    x = _unit(_unit(keras.layers.ReLU(6)(keras.layers.BatchNormalization()(x)), None), 16, linear=True)
    maps = []
    for channels, blocks, first_stride in [(16, 1, 2), (24, 2, 2), (32, 1, 2)] if small else _STAGES:
        for stride in [first_stride, *[1] * (blocks - 1)]:
            wide = _unit(x, 6 * x.shape[-1])
            maps += [wide] * (stride == 2)
            y = _unit(_unit(wide, None, stride), channels, linear=True)
            x = keras.layers.Add()([x, y]) if (stride, channels) == (1, x.shape[-1]) else y
    return [maps[-1], _unit(x, 64 if small else 1280)]


def _fitted(build: Callable[..., list[keras.KerasTensor]], size: int | None, policy: str) -> keras.Model:
    """The network that `build` makes. Its weights are the same under every policy."""

    def make(name: str) -> keras.Model:
        outer = keras.config.dtype_policy()
        keras.config.set_dtype_policy(name)
        try:
            keras.utils.set_random_seed(0)
            image = keras.Input((size, size, 3))
            return keras.Model(image, build(image))
        finally:
            keras.config.set_dtype_policy(outer)

    network = make("float32")
    vision.fit_statistics(network, vision.images(8, size or 128, size or 128) / 127.5 - 1)
    for name in network.output_names:  # Centred outputs, so that no class always wins.
        beta = network.get_layer(name).beta
        beta.assign(np.zeros(beta.shape))
    if policy != "float32":
        weights, network = network.get_weights(), make(policy)
        network.set_weights(weights)
    return network
