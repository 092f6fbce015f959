"""What a server sees, on one GPU: the cost of a call, threads, shapes that keep changing, and time to first answer.

python -m benchmarks.serving
"""

from __future__ import annotations

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from typing import Any

os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

import numpy as np
import tensorflow as tf

import tftrt_dyn
from benchmarks import contenders
from benchmarks.models import vision
from benchmarks.workloads import WORKLOADS
from tftrt_dyn import timing

_REQUESTS, _XLA_REQUESTS = 200, 3  # XLA compiles for each shape, so its total is scaled up from a few.
_THREADS, _THREAD_SECONDS = 8, 1.0


def _sweep() -> list[dict[str, tf.Tensor]]:
    """Single images, no two of one size, and none of the size that conversion saw."""
    sizes = [(h, w) for h in range(128, 384, 16) for w in range(128, 384, 16) if (h, w) != (256, 256)]
    rng = np.random.default_rng(0)
    chosen = rng.permutation(sizes)[:_REQUESTS]
    return [timing.placed({"image": rng.random((1, *size, 3), np.float32) * 255}) for size in chosen]


def _prepare(name: str, folder: str) -> None:
    workload = WORKLOADS[name]
    workload.build().save(f"{folder}/{name}")
    samples = [workload.feed(1, 0)]
    tftrt_dyn.convert(f"{folder}/{name}", f"{folder}/{name}_trt", samples=samples, precision="fp16", verify=False)


def _call_cost(folder: str) -> str:
    def small(x: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"y": tf.tanh(x * 2.0 + 1.0)}

    def save(name: str, function: Any) -> str:
        traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([None, 8], name="x"))
        tf.saved_model.save(tf.Module(), f"{folder}/{name}", traced)
        return f"{folder}/{name}"

    feed = {"x": np.ones((1, 8), np.float32)}
    tftrt_dyn.convert(save("small", small), f"{folder}/small_trt", samples=[feed])
    ours = contenders.signature(f"{folder}/small_trt")
    bare = contenders.signature(save("bare", lambda x: {"y": tf.identity(x)}))
    lines = []
    for device in ("/CPU:0", "/GPU:0"):
        times = [1e3 * timing.median_milliseconds(f, [timing.placed(feed, device)], 1000) for f in (ours, bare)]
        lines.append("a call from {}: {:.0f} us, an identity function {:.0f} us".format(device, *times))
    return "\n".join(lines)


def _first_answer(folder: str, with_threads: bool = False) -> str:
    tensors = timing.placed({"image": vision.images(1, 224, 224)})
    tf.zeros(1).numpy()  # TensorFlow's own start on the GPU is not part of loading a model.
    started = time.perf_counter()
    function = contenders.signature(f"{folder}/resnet50_trt")
    loaded = time.perf_counter()
    timing.call(function, tensors)
    text = f"load {loaded - started:.2f} s, to first answer {time.perf_counter() - started:.2f} s"
    tftrt_dyn.wait_until_idle()
    return f"{text}\n{_throughput(function, tensors)}" if with_threads else text


def _throughput(function: Any, tensors: dict[str, tf.Tensor]) -> str:
    def count(_: int) -> int:
        calls, end = 0, time.perf_counter() + _THREAD_SECONDS
        while time.perf_counter() < end:
            timing.call(function, tensors)
            calls += 1
        return calls

    def rate(threads: int) -> float:
        with ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(count, range(threads))) / _THREAD_SECONDS

    for _ in range(2):  # Each further thread gets a recorded lane in the background.
        rate(_THREADS)
        tftrt_dyn.wait_until_idle()
    one, many = rate(1), rate(_THREADS)
    return f"ResNet-50, batch 1: {one:.0f} calls/s from one thread, {many:.0f} from {_THREADS} ({many / one:.2f}x)"


def _our_sweep(folder: str) -> str:
    requests = _sweep()
    function = contenders.signature(f"{folder}/unet_trt")
    times = [timing.milliseconds(function, tensors) for tensors in requests]
    assert not tftrt_dyn.stats()[0].fallbacks
    median, p99 = np.percentile(times, [50, 99])
    return f"first {times[0]:.0f} ms, median {median:.1f} ms, p99 {p99:.1f} ms, total {sum(times) / 1e3:.2f} s"


def _xla_sweep() -> str:
    function = contenders.xla(WORKLOADS["unet"].build(), [], mixed=True)
    times = [timing.milliseconds(function, tensors) for tensors in _sweep()[: _XLA_REQUESTS + 1]][1:]
    return f"{np.mean(times):.0f} ms a new shape, so {np.mean(times) * _REQUESTS / 1e3:.0f} s in total"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TFTRT_DYN_CACHE_DIR"] = f"{folder}/cache"
        steps: list[tuple[Any, ...]] = [
            ("ResNet-50, cold cache:", _first_answer, folder),
            ("ResNet-50, warm cache:", _first_answer, folder, True),
            (f"U-Net, {_REQUESTS} shapes, cold cache:", _our_sweep, folder),
            (f"U-Net, {_REQUESTS} shapes, warm cache:", _our_sweep, folder),
            ("Overhead:", _call_cost, folder),
            (f"U-Net under XLA, {_XLA_REQUESTS} shapes:", _xla_sweep),
        ]
        # Each step has a fresh process. All import at once, and then they take turns.
        pools = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in steps]
        started = [pool.submit(int) for pool in pools]
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(_prepare, ("resnet50", "unet"), (folder, folder)))
        wait(started)
        for pool, (title, *job) in zip(pools, steps, strict=True):
            with pool:
                print(title, pool.submit(*job).result(), flush=True)


if __name__ == "__main__":
    main()
