"""A tiny model whose answers numpy knows, and ways to look at it once it is loaded."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import tftrt_dyn
from tests.support import call, save, stats_of

WIDTH = 96  # Enough for the kernel to go to the weights file.
RANGE = tftrt_dyn.ShapeRange((1, 1, WIDTH), (2, 4, WIDTH), (4, 8, WIDTH))
ROOT = Path(__file__).parents[2]


def kernel(seed=0):
    """Small whole numbers, whose products are exact in TF32 too."""
    return np.random.default_rng(seed).integers(-3, 4, (WIDTH, WIDTH)).astype(np.float32)


def feed(batch=2, length=4, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, (batch, length, WIDTH)).astype(np.float32)


def answer(x, seed=0):
    return np.maximum(x @ kernel(seed), 0) + x


def save_tiny(path, seed=0):
    return save(
        lambda x: {"y": tf.nn.relu(x @ tf.constant(kernel(seed))) + x}, path, x=tf.TensorSpec([None, None, WIDTH])
    )


def convert(source, destination, **options):
    ranges = {} if {"samples", "shapes"} & set(options) else {"shapes": {"x": RANGE}}
    tftrt_dyn.convert(source, destination, progress=False, min_segment_size=1, **ranges, **options)
    return destination


def load(path):
    return tf.saved_model.load(str(path))


def check(model, x, seed=0):
    np.testing.assert_array_equal(call(model, {"x": x})["y"], answer(x, seed))


def counters(path):
    """Engine calls and fallbacks of a model that has one engine."""
    (record,) = stats_of(path)
    return record.engine_calls, record.fallbacks


def asset(path, suffix):
    (found,) = (path / "assets").glob(f"tftrt_dyn_*.{suffix}")
    return found


def contents(path):
    return {each.relative_to(path): each.read_bytes() for each in path.rglob("*") if each.is_file()}


def collect():
    gc.collect()
    tftrt_dyn.wait_until_idle()


def python(script, *arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, sys.path)])}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
