"""Time CombinedNonMaxSuppression beside TensorFlow's: `python -m benchmarks.nms`.

Both run as loaded SavedModels, with host tensors in and numpy out, and their answers must be equal. The engine is
also timed alone, on GPU memory, as it runs inside a detector.
"""

from __future__ import annotations

import functools
import json
import math
import os
import tempfile
from collections import defaultdict
from pathlib import Path

os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

import numpy as np
import tensorflow as tf
from cuda.bindings import driver

import tftrt_dyn
from benchmarks import contenders
from benchmarks.workloads import Feed
from tftrt_dyn import timing
from tftrt_dyn.engine import backend
from tftrt_dyn.engine.manifest import EngineEntry
from tftrt_dyn.runtime import cuda
from tftrt_dyn.runtime.call import Call
from tftrt_dyn.runtime.plans import Plans

CLASSES, DETECTIONS, MOST_BOXES = 90, 100, 100_000
_CALLS = 20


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


def engine_milliseconds(plans: Plans, entry: EngineEntry, feed: Feed) -> float:
    arrays = sorted(feed.values(), key=lambda x: [len(shape) for shape in entry.plans[0].recipe.shapes].index(x.ndim))
    buffers: dict[object, cuda.Buffer] = defaultdict(cuda.Buffer)
    with cuda.OnDevice(0):
        pointers = [buffers["input", index].reserve(x.nbytes) for index, x in enumerate(arrays)]
        for pointer, x in zip(pointers, arrays, strict=True):
            cuda.check(driver.cuMemcpyHtoD(pointer, x.ctypes.data, x.nbytes))

        def allocate(index: int, shape: tuple[int, ...]) -> int:
            return buffers["output", index].reserve(4 * math.prod(shape))

        def scratch(size: int) -> int:
            return buffers["scratch", size].reserve(size)

        call = Call(tuple(x.shape for x in arrays), pointers, allocate, _stream(), scratch)

        def run() -> dict[str, tf.Tensor]:
            plans.run(call)
            cuda.check(driver.cuStreamSynchronize(call.stream))
            return {}

        return timing.median_milliseconds(run, [{}], _CALLS)


@functools.cache
def _stream() -> int:
    return int(cuda.check(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))


def print_workspaces(plan: Path) -> None:
    library = backend.get()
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
    options = {"samples": [scattered(batch, 3_000) for batch in (1, 8)], "shapes": shapes, "min_segment_size": 1}
    tftrt_dyn.convert(folder / "nms", folder / "nms_trt", **options)
    tftrt_dyn.set_strict(True)
    signatures = [contenders.signature(str(folder / name)) for name in ("nms", "nms_trt")]
    [manifest] = folder.rglob("*.manifest.json")
    [entry] = map(EngineEntry.from_json, json.loads(manifest.read_text())["engines"].values())
    plans = Plans(entry, manifest.parent, 0, None)

    print(f"| Boxes × {CLASSES} classes | Batch | TensorFlow (ms) | Ours (ms) | Speed-up | Engine alone (ms) |")
    print("|---|--:|--:|--:|--:|--:|")
    for make, batch, count in [
        *((make, batch, 3_000) for make in (scattered, clusters) for batch in (1, 8)),
        (duplicates, 1, 3_000),
        (scattered, 1, MOST_BOXES),
    ]:
        feed = make(batch, count)
        tensors = timing.placed(feed)
        np.testing.assert_equal(*(timing.call(signature, tensors) for signature in signatures))
        theirs, ours = (timing.median_milliseconds(signature, [tensors], _CALLS) for signature in signatures)
        alone, title = engine_milliseconds(plans, entry, feed), f"{count:,} {make.__name__}"
        print(f"| {title} | {batch} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.1f}× | {alone:.2f} |")
    print_workspaces(manifest.with_name(entry.plans[-1].asset.file))  # The plan with the loop.


if __name__ == "__main__":
    if not cuda.device_count():
        raise SystemExit("This benchmark needs a GPU.")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
