"""What a server sees, on one GPU: the cost of a call, threads, shapes that keep changing, and time to first answer.

python -m benchmarks.serving
"""

from __future__ import annotations

import functools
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
from benchmarks.models import text, vision
from benchmarks.workloads import WORKLOADS
from tftrt_dyn import timing

_REQUESTS, _XLA_REQUESTS = 200, 2  # XLA compiles for each shape, so its total is scaled up from a few.
_SWEPT, _SLOW_MILLISECONDS = ("unet", "bert"), 25
_THREADS, _THREAD_SECONDS = 8, 1.0


def _sweep(name: str) -> list[dict[str, tf.Tensor]]:
    """Requests, no two of one shape, and none of the shape that conversion saw."""
    rng = np.random.default_rng(0)
    if name == "bert":
        shapes = [(batch, length) for batch in range(1, 9) for length in range(8, 256) if length != 128]
        return [timing.placed(text.tokens(*shape)) for shape in rng.permutation(shapes)[:_REQUESTS]]
    sizes = [(h, w) for h in range(128, 384, 16) for w in range(128, 384, 16) if (h, w) != (256, 256)]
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
    bare = contenders.signature(save("bare", lambda x: {"y": tf.tanh(x)}))
    functions, lines = (ours, contenders.through_graph(ours), bare), []
    for device in ("CPU", "GPU"):
        tensors = timing.placed(feed, f"/{device}:0")
        with tf.device(f"/{device}:0"):  # Or TensorFlow would copy a host tensor to the GPU, and its result back.
            for function in functions:
                timing.warm_up(function, [tensors])
            times = [[1e3 * timing.milliseconds(function, tensors) for function in functions] for _ in range(1000)]
        direct, by_graph, one_op = np.median(times, 0)
        lines.append(f"from the {device}: {direct:.0f} us, {by_graph:.0f} by graph, {one_op:.0f} for one TensorFlow op")
    return "; ".join(lines)


def _first_answer(folder: str, with_threads: bool = False) -> str:
    tensors = timing.placed({"image": vision.images(1, 224, 224)})
    tf.zeros(1).numpy()  # TensorFlow's own start on the GPU is not part of loading a model.
    started = time.perf_counter()
    function = contenders.signature(f"{folder}/resnet50_trt")
    loaded = time.perf_counter()
    timing.call(function, tensors)
    line = f"load {loaded - started:.2f} s, to first answer {time.perf_counter() - started:.2f} s"
    tftrt_dyn.wait_until_idle()
    if not with_threads:
        return line
    callers = {"directly": function, "by graph": contenders.through_graph(function)}
    rates = [f"ResNet-50, batch 1, {way}: {_throughput(caller, tensors)}" for way, caller in callers.items()]
    return "\n".join([line, *rates, _other_shape(function, tensors)])


def _other_shape(function: Any, sample: dict[str, tf.Tensor]) -> str:
    other = timing.placed({"image": vision.images(1, 208, 240)})
    times = [timing.median_milliseconds(function, [tensors]) for tensors in (sample, other)]
    return "ResNet-50, batch 1: {:.2f} ms at the sample's 224x224, {:.2f} ms at a recurring 208x240".format(*times)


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

    for _ in range(3):  # Each further thread gets a recorded lane in the background.
        rate(_THREADS)
        tftrt_dyn.wait_until_idle()
    one, many = rate(1), rate(_THREADS)
    return f"{one:.0f} calls/s from one thread, {many:.0f} from {_THREADS} ({many / one:.2f}x)"


def _our_sweep(folder: str, name: str) -> str:
    requests = _sweep(name)
    function = contenders.signature(f"{folder}/{name}_trt")
    times = [timing.milliseconds(function, tensors) for tensors in requests]
    assert not tftrt_dyn.stats()[0].fallbacks
    tftrt_dyn.wait_until_idle()
    median, p99 = np.percentile(times, [50, 99])
    slow = [round(each) for each in times if each > _SLOW_MILLISECONDS]
    return f"median {median:.1f} ms, p99 {p99:.1f} ms, total {sum(times) / 1e3:.2f} s, the slow ones {slow} ms"


def _xla_sweep(name: str) -> str:
    function = contenders.xla(WORKLOADS[name].build(), [], mixed=True)
    times = [timing.milliseconds(function, tensors) for tensors in _sweep(name)[: _XLA_REQUESTS + 1]][1:]
    return f"{np.mean(times):.0f} ms a new shape, so {np.mean(times) * _REQUESTS / 1e3:.0f} s in total"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TFTRT_DYN_CACHE_DIR"] = f"{folder}/cache"
        steps: list[tuple[Any, ...]] = [
            ("ResNet-50, cold cache:", _first_answer, folder),
            ("ResNet-50, warm cache:", _first_answer, folder, True),
            ("A call", _call_cost, folder),
        ]
        for name in _SWEPT:
            title = f"{name}, {_REQUESTS} shapes"
            steps += [(f"{title}, {state} cache:", _our_sweep, folder, name) for state in ("cold", "warm")]
        steps += [(f"{name} under XLA, {_XLA_REQUESTS} shapes:", _xla_sweep, name) for name in _SWEPT]
        # Each step has a fresh process. All import at once, and then they take turns.
        pools = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in steps]
        started = [pool.submit(int) for pool in pools]
        with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(functools.partial(_prepare, folder=folder), ("resnet50", *_SWEPT)))
        wait(started)
        for pool, (title, *job) in zip(pools, steps, strict=True):
            with pool:
                print(title, pool.submit(*job).result(), flush=True)


if __name__ == "__main__":
    main()
