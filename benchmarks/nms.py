"""Time CombinedNonMaxSuppression beside TensorFlow's: `python -m benchmarks.nms`.

Both run as loaded SavedModels, with host tensors in and numpy out, and their answers must be equal.
"""

from __future__ import annotations

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

import tftrt_dyn
from tftrt_dyn.engine import backend
from tftrt_dyn.runtime import cuda

Feed = dict[str, np.ndarray]
CLASSES, DETECTIONS, MOST_BOXES = 90, 100, 100_000
_SECONDS_PER_TIMING, _MOST_CALLS = 1.0, 200


def scores(batch: int, count: int) -> np.ndarray:
    """In (0, 1), and no two alike in an image, since TensorFlow's order of ties is not defined."""
    ranks = np.random.default_rng(0).permuted(np.tile(np.arange(count * CLASSES), (batch, 1)), axis=1)
    return np.float32((ranks + 1) / (count * CLASSES + 1)).reshape(batch, count, CLASSES)


def scattered(batch: int, count: int) -> Feed:
    rng = np.random.default_rng(1)
    centres, halves = rng.uniform(0, 1, (batch, count, 1, 2)), rng.uniform(0.02, 0.2, (batch, count, 1, 2))
    return {
        "boxes": np.float32(np.concatenate([centres - halves, centres + halves], -1)),
        "scores": scores(batch, count),
    }


def duplicates(batch: int, count: int) -> Feed:
    """Every box is a near copy of one, and the classes rank one after another: each round finds a single survivor."""
    boxes = np.float32(np.random.default_rng(1).normal([0.2, 0.2, 0.8, 0.8], 0.005, (batch, count, 1, 4)))
    ranks = scores(batch, count).argsort(1).argsort(1) + count * np.arange(CLASSES)
    return {"boxes": boxes, "scores": np.float32((ranks + 1) / (count * CLASSES + 1))}


def clusters(batch: int, count: int) -> Feed:
    """What a trained detector gives: each of 30 objects has many boxes, which score highly for its class."""
    rng, feed = np.random.default_rng(2), scattered(batch, count)
    objects = np.arange(count) % 30
    boxes = feed["boxes"][:, objects] + rng.normal(0, 0.004, (batch, count, 1, 4))
    is_its_class = objects[:, None] == np.arange(CLASSES)
    return {"boxes": np.float32(boxes), "scores": np.where(is_its_class, 1, 0.0625).astype("f") * feed["scores"]}


def save(path: Path) -> None:
    def suppress(boxes: tf.Tensor, scores: tf.Tensor) -> dict[str, tf.Tensor]:
        return tf.image.combined_non_max_suppression(boxes, scores, DETECTIONS, DETECTIONS, 0.5, 0.05)._asdict()

    specs = tf.TensorSpec([None, None, 1, 4], name="boxes"), tf.TensorSpec([None, None, CLASSES], name="scores")
    tf.saved_model.save(tf.Module(), str(path), tf.function(suppress).get_concrete_function(*specs))


def measure(signature: Callable[..., dict[str, tf.Tensor]], feed: Feed) -> tuple[float, Feed]:
    """The median milliseconds of a call, and its answer."""
    with tf.device("/CPU:0"):
        tensors = {name: tf.constant(array) for name, array in feed.items()}

    def call() -> Feed:
        return {name: tensor.numpy() for name, tensor in signature(**tensors).items()}

    for _ in range(5):
        answer = call()
    tftrt_dyn.wait_until_idle()
    times: list[float] = []
    while len(times) < _MOST_CALLS and sum(times) < _SECONDS_PER_TIMING:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times), answer


def print_workspaces(model: Path) -> None:
    library = backend.get()
    [manifest] = model.rglob("*.manifest.json")
    [entry] = json.loads(manifest.read_text())["engines"].values()
    plan = manifest.with_name(entry["plans"][-1]["asset"]["file"])  # The one with the loop.
    runtime = library.trt.Runtime(library.logger)
    engine = runtime.deserialize_cuda_engine(plan.read_bytes())
    context, _config = library.create_context(engine, library.create_kernel_cache(engine, b""), False)
    print("\n| Boxes | Workspace (MB) | Bytes per box |\n|---|---|---|")
    for count in (3_000, 12_500, 25_000, 50_000, MOST_BOXES):
        for name in engine:
            if engine.get_tensor_mode(name).name == "INPUT":
                context.set_input_shape(name, [1, count, *list(engine.get_tensor_shape(name))[2:]])
        size = context.update_device_memory_size_for_shapes()
        print(f"| {count:,} | {size / 1e6:.1f} | {size / count:,.0f} |")


def main(folder: Path) -> None:
    save(folder / "nms")
    shapes = {
        name: tftrt_dyn.ShapeRange((1, 1, *rest), (1, 3_000, *rest), (8, MOST_BOXES, *rest))
        for name, rest in {"boxes": (1, 4), "scores": (CLASSES,)}.items()
    }
    options = {"samples": [scattered(1, 3_000)], "shapes": shapes, "min_segment_size": 1, "progress": False}
    tftrt_dyn.convert(folder / "nms", folder / "nms_trt", **options)
    tftrt_dyn.set_strict(True)
    original, converted = (tf.saved_model.load(str(folder / name)) for name in ("nms", "nms_trt"))

    print(f"| Boxes × {CLASSES} classes | Batch | TensorFlow (ms) | tftrt_dyn (ms) | Speed-up |\n|---|---|---|---|---|")
    for make, batch, count in [
        *((make, batch, 3_000) for make in (scattered, clusters) for batch in (1, 8)),
        (duplicates, 1, 3_000),
        (scattered, 1, MOST_BOXES),
    ]:
        feed = make(batch, count)
        (theirs, wanted), (ours, got) = (measure(m.signatures["serving_default"], feed) for m in (original, converted))
        for name in wanted:
            np.testing.assert_array_equal(got[name], wanted[name], name)
        print(f"| {count:,} {make.__name__} | {batch} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.1f}× |")
    print_workspaces(folder / "nms_trt")


if __name__ == "__main__":
    if not cuda.device_count():
        raise SystemExit("This benchmark needs a GPU.")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
