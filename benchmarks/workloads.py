"""The models that the benchmarks time, with their inputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks.models import detectors, text, vision, vit

Feed = dict[str, np.ndarray]


@dataclass
class Servable:
    """`compilable` is all that XLA and ONNX can take of a model, and `rest` is what must follow in TensorFlow."""

    networks: list[keras.Model]
    specs: dict[str, tf.TensorSpec]
    compilable: Callable[..., Any]
    rest: Callable[[Any], dict[str, tf.Tensor]] | None = None

    def __call__(self, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.finish(self.compilable(**inputs))

    def finish(self, results: Any) -> dict[str, tf.Tensor]:
        return self.rest(results) if self.rest else results

    def use_mixed_float16(self) -> None:
        for network in self.networks:
            for layer in network._flatten_layers():
                if not isinstance(layer, keras.layers.InputLayer):
                    layer.dtype_policy = "mixed_float16"

    def save(self, path: str) -> None:
        module = tf.Module()
        traced = tf.function(self.__call__, autograph=False).get_concrete_function(**self.specs)
        module.weights = list(traced.variables)
        tf.saved_model.save(module, path, traced)


@dataclass(frozen=True)
class Workload:
    title: str
    build: Callable[[], Servable]
    feed: Callable[[int, int], Feed]  # From a batch size and a seed.
    batches: tuple[int, ...]
    held_out: bool = False  # No choice in the product was tuned on it.
    checked_output: str | None = None  # Where near ties reorder the other outputs.


def _keras(model: keras.Model) -> Servable:
    specs = {x.name: tf.TensorSpec(x.shape, x.dtype, x.name) for x in model.inputs}

    def run(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = model(inputs if len(inputs) > 1 else next(iter(inputs.values())))
        return {name: tf.cast(y, tf.float32) for name, y in outputs.items()}

    return Servable([model], specs, run)


def _ssd() -> Servable:
    detector = detectors.ssd()
    specs = {"image": tf.TensorSpec((None, None, None, 3), tf.uint8, "image")}
    return Servable(detector.networks, specs, detector.candidates, lambda results: detector.suppress(*results))


def _images(size: int) -> Callable[[int, int], Feed]:
    return lambda batch, seed: {"image": vision.images(batch, size, size, seed)}


def _application(name: str, held_out: bool = False, **options: int) -> Workload:
    return Workload(
        f"{name} 224²", lambda: _keras(vision.application(name, **options)), _images(224), (1, 32), held_out
    )


WORKLOADS = {
    "resnet50": _application("ResNet50"),
    "mobilenet_v2": _application("MobileNetV2"),
    "bert": Workload(
        "BERT-base, 128 tokens",
        lambda: _keras(text.bert()),
        lambda batch, seed: text.tokens(batch, 128, seed=seed),
        (1, 32),
    ),
    "unet": Workload("U-Net 256²", lambda: _keras(vision.unet()), _images(256), (1, 8)),
    "ssd": Workload(
        "SSD 320² with NMS",
        _ssd,
        lambda batch, seed: {"image": detectors.images(batch, 320, 320, seed)},
        (1, 8),
        checked_output="scores",
    ),
    "efficientnet_b0": _application("EfficientNetB0", held_out=True),
    "densenet121": _application("DenseNet121", held_out=True),
    "inception_v3": _application("InceptionV3", held_out=True, fitted_size=224),
    "vit": Workload("ViT-S/16 224²", lambda: _keras(vit.vit(width=384, heads=6)), _images(224), (1, 32), held_out=True),
}
