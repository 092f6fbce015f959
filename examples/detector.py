"""Convert a small SSD-style detector into one engine, from the uint8 image of any size to the final boxes."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import tftrt_dyn

SIZE, GRID, CLASSES = 128, 16, 10
rng = np.random.default_rng(0)


class Detector(tf.Module):
    """Its weights are random, so what it finds means nothing."""

    def __init__(self):
        shapes = [(3, 3, 3, 16), (3, 3, 16, 32), (3, 3, 32, 64), (1, 1, 64, 4 + CLASSES)]
        kernels = [rng.normal(0, (2 / np.prod(shape[:3])) ** 0.5, shape) for shape in shapes]
        self.kernels = [tf.Variable(kernel, dtype=tf.float32) for kernel in kernels]

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3], tf.uint8)])
    def detect(self, image):
        x = tf.image.resize(image, [SIZE, SIZE]) / 127.5 - 1
        for kernel in self.kernels[:-1]:
            x = tf.nn.relu(tf.nn.conv2d(x, kernel, 2, "SAME"))
        cells = tf.reshape(tf.nn.conv2d(x, self.kernels[-1], 1, "SAME"), [-1, GRID * GRID, 4 + CLASSES])
        anchors = np.indices([GRID, GRID], np.float32).reshape(2, -1).T + 0.5
        centres, halves = (anchors + cells[..., :2]) / GRID, 2 * tf.exp(0.2 * cells[..., 2:4]) / GRID
        boxes = tf.concat([centres - halves, centres + halves], -1)
        found = tf.image.combined_non_max_suppression(boxes[:, :, None], tf.sigmoid(cells[..., 4:]), 10, 20, 0.5, 0.5)
        return dict(zip(["boxes", "scores", "classes", "count"], found, strict=True))


def images(batch, height, width):
    return rng.integers(0, 256, (batch, height, width, 3), np.uint8)


def main(folder):
    detector = Detector()
    tf.saved_model.save(detector, str(folder / "detector"), detector.detect)

    samples = [{"image": images(1, 240, 320)}, {"image": images(4, 480, 640)}]
    print(tftrt_dyn.convert(folder / "detector", folder / "detector_trt", samples=samples))

    detect = tf.saved_model.load(str(folder / "detector_trt")).signatures["serving_default"]
    # With no GPU a converted model runs TensorFlow's ops. The reference executor runs the engine's layers on the CPU.
    has_gpu = tf.config.list_physical_devices("GPU")
    with contextlib.nullcontext() if has_gpu else tftrt_dyn.testing.reference_executor():
        for image in [images(1, 333, 500), images(2, 720, 405)]:  # Sizes that the conversion never saw.
            found, original = detect(image=tf.constant(image)), detector.detect(image)
            print(
                f"{image.shape}: {found['count'].numpy()} detections, the best scoring {found['scores'][0, 0]:.3f}",
                f"(TensorFlow: {original['count'].numpy()}, {original['scores'][0, 0]:.3f})",
            )
    print(*tftrt_dyn.stats())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
