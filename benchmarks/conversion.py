"""Time and peak memory of `convert`, on large graphs and large weights. It needs no GPU.

python -m benchmarks.conversion [nodes_2000 nodes_20000 weights_2gb resnet50 ...]
"""

from __future__ import annotations

import functools
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tftrt_dyn
from benchmarks.workloads import WORKLOADS


def residual_stack(path: str, blocks: int, width: int) -> None:
    """Four computing nodes to a block."""
    rng, module = np.random.default_rng(0), tf.Module()
    module.weights = [tf.Variable(rng.standard_normal((width, width), np.float32) / width**0.5) for _ in range(blocks)]

    def serve(x: tf.Tensor) -> dict[str, tf.Tensor]:
        for weights in module.weights:
            x = x + tf.tanh(x @ weights) * (1 / blocks)
        return {"y": x}

    spec = tf.TensorSpec([None, width], name="x")
    tf.saved_model.save(module, path, tf.function(serve, autograph=False).get_concrete_function(spec))


def _save_workload(name: str, path: str) -> None:
    WORKLOADS[name].build().save(path)


MODELS: dict[str, Callable[[str], None]] = {
    "nodes_2000": functools.partial(residual_stack, blocks=500, width=16),
    "nodes_20000": functools.partial(residual_stack, blocks=5000, width=16),
    "weights_2gb": functools.partial(residual_stack, blocks=36, width=4096),
    **{name: functools.partial(_save_workload, name) for name in ("resnet50", "mobilenet_v2", "unet", "bert")},
}


def _convert(source: str) -> str:
    started = time.perf_counter()
    report = tftrt_dyn.convert(source, source + "_trt")
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    weights = sum(path.stat().st_size for path in Path(source, "variables").iterdir())
    engines = [engine.node_count for engine in report.signatures["serving_default"].engines]
    return (
        f"{seconds:.1f} s, peak {peak / 1e9:.2f} GB for {weights / 1e9:.2f} GB of weights, engines of {engines} nodes"
    )


def _in_fresh_process(function: Callable[[str], Any], path: str) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, path).result()


if __name__ == "__main__":
    for model in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            _in_fresh_process(MODELS[model], f"{folder}/model")
            print(f"{model}: {_in_fresh_process(_convert, f'{folder}/model')}", flush=True)
