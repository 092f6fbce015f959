"""How far each precision is from TensorFlow's float32, on two pretrained models and real inputs.

    python -m benchmarks.accuracy [resnet18] [distilbert]

Without a GPU the numbers come from the reference executor. The inputs that are compared are not the samples.
"""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable

os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

import keras
import numpy as np
import tensorflow as tf

import tftrt_dyn
from benchmarks import contenders
from benchmarks.models import pretrained
from benchmarks.workloads import Feed
from tftrt_dyn import timing
from tftrt_dyn.engine.verify import relative_error
from tftrt_dyn.options import TOLERANCES
from tftrt_dyn.runtime import cuda

_PHOTOGRAPHS = ("chelsea", "coffee", "astronaut", "rocket")  # Shipped with scikit-image.
_SUBJECTS = ("The film", "Her new novel", "This restaurant", "The service at the hotel")
_VERDICTS = (
    "is a delight from start to finish.",
    "was a waste of an evening.",
    "has its moments, but drags.",
    "turned out better than I had feared.",
    "is not bad at all.",
    "left me cold, although everybody praises it.",
    "is fine, I suppose.",
    "could hardly be worse.",
)


def _crops(seed: int, count: int) -> Feed:
    import skimage.data

    rng, crops = np.random.default_rng(seed), []
    for photograph in [getattr(skimage.data, name)() for name in _PHOTOGRAPHS] * count:
        top, left = rng.integers(0, np.array(photograph.shape[:2]) - 224)
        crops.append(photograph[top : top + 224, left : left + 224])
    return {"image": np.array(crops, np.float32)}


def _resnet18() -> tuple[keras.Model, Feed, Feed]:
    return pretrained.resnet18(os.environ.get("TFTRT_DYN_RESNET18")), _crops(0, 1), _crops(1, 8)


def _distilbert() -> tuple[keras.Model, Feed, Feed]:
    samples = [f"The concert {verdict}" for verdict in _VERDICTS]
    sentences = [f"{subject} {verdict}" for subject in _SUBJECTS for verdict in _VERDICTS]
    return pretrained.distilbert(), pretrained.tokenize(samples), pretrained.tokenize(sentences)


MODELS: dict[str, Callable[[], tuple[keras.Model, Feed, Feed]]] = {"resnet18": _resnet18, "distilbert": _distilbert}


def main(names: list[str]) -> None:
    for name in names:
        model, sample, feed = MODELS[name]()
        with tempfile.TemporaryDirectory() as folder:
            model.export(f"{folder}/model", verbose=False)
            with tf.device("/CPU:0"):
                wanted = timing.call(contenders.signature(f"{folder}/model"), timing.placed(feed))["logits"]
            for precision in TOLERANCES:
                report = tftrt_dyn.convert(
                    f"{folder}/model", f"{folder}/{precision}", samples=[sample], precision=precision
                )
                [engine] = report.signatures["serving_default"].engines
                with contextlib.nullcontext() if cuda.device_count() else tftrt_dyn.testing.reference_executor():
                    got = timing.call(contenders.signature(f"{folder}/{precision}"), timing.placed(feed))["logits"]
                assert not any(each.fallbacks for each in tftrt_dyn.stats())
                layers = {dtype: len(nodes) for dtype, nodes in engine.precisions.items()}
                print(
                    f"{name} {precision} ({engine.verified_on}): "
                    f"logits off by {relative_error([[got]], [[wanted]]):.1e}, "
                    f"same top class for {(got.argmax(1) == wanted.argmax(1)).sum()} of {len(got)}, layers {layers}",
                    flush=True,
                )


if __name__ == "__main__":
    main(sys.argv[1:] or list(MODELS))
