"""Export a small Keras classifier twice, as two versions for TensorFlow Serving, and load the newer one."""

import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tftrt_dyn

model = keras.Sequential(
    [
        keras.Input((None, None, 3), name="image"),
        keras.layers.Conv2D(16, 3, activation="relu"),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
rng = np.random.default_rng(0)
samples = [rng.random(shape, np.float32) for shape in [(1, 32, 32, 3), (4, 64, 48, 3)]]

with tempfile.TemporaryDirectory() as models:
    base_dir = Path(models, "classifier")  # Serving's --model_base_path.
    # Warm-up requests are synthetic, in the samples' shapes, unless real ones are given.
    tftrt_dyn.export_for_serving(model, base_dir, samples=samples)
    export = tftrt_dyn.export_for_serving(model, base_dir, samples=samples, warmup=samples[:1], precision="fp16")
    print(export.report)
    print(f"\nVersions: {sorted(path.name for path in base_dir.iterdir())}. Version {export.version} holds:")
    for path in sorted(export.path.rglob("*")):
        print(" ", path.relative_to(export.path))

    loaded = tf.saved_model.load(export.path)  # With no GPU, TensorFlow's own ops answer.
    difference = np.abs(loaded.serve(samples[1]) - model(samples[1])).max()
    print(f"Largest difference from Keras: {difference:.1e}")
