"""The runtime under stress: `python -m benchmarks.stress [threads] [loads] [reserved] [full] [starved]`.

threads and loads, the default, may share a GPU. The other three take all of its memory, each in a process of its own:
reserved, as TensorFlow does by default; full, with the rest taken too; starved, with TensorFlow's pool empty as well.
Without a GPU, the reference executor stands in for the engines.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import gc
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import numpy as np
import tensorflow as tf
from cuda.bindings import driver

import tftrt_dyn
from benchmarks.contenders import through_graph
from tftrt_dyn.runtime import cuda, once

THREADS = 16
SHAPES = [(1, 8, 8, 8), (2, 8, 12, 8), (1, 16, 16, 8), (4, 6, 6, 8), (3, 11, 7, 8), (1, 5, 20, 8), (8, 4, 4, 8)]
OUT_OF_RANGE = (9, 4, 4, 8)
SCENARIOS = ("reserved", "full", "starved")
_KERNELS = [np.random.default_rng(0).normal(0, 0.1, shape).astype("f") for shape in [(3, 3, 8, 64), (1, 1, 64, 2)]]


def network(x: Any) -> Any:
    hidden = tf.nn.relu(tf.nn.conv2d(x, _KERNELS[0], 2, "SAME"))
    return tf.image.resize(tf.nn.conv2d(hidden, _KERNELS[1], 1, "SAME"), tf.shape(x)[1:3])


def converted_model(folder: Path) -> str:
    traced = tf.function(lambda x: {"y": network(x)}).get_concrete_function(tf.TensorSpec([None] * 3 + [8], name="x"))
    tf.saved_model.save(tf.Module(), str(folder / "source"), traced)
    shapes = {"x": tftrt_dyn.ShapeRange((1, 4, 4, 8), SHAPES[0], (8, 512, 512, 8))}
    tftrt_dyn.convert(folder / "source", folder / "model", samples=[Case(SHAPES[0]).x], shapes=shapes, progress=False)
    return str(folder / "model")


class Case:
    """An input of its own, so that an answer meant for another call shows."""

    def __init__(self, shape: tuple[int, ...], on_gpu: bool = False, seed: int = 0) -> None:
        with tf.device("/CPU:0"):
            self.x = tf.constant(np.random.default_rng(seed).normal(size=shape), tf.float32)
            self.wanted = network(self.x).numpy()
        self._limit = 0.01 * np.abs(self.wanted).max()
        if on_gpu and cuda.device_count():
            with tf.device("/GPU:0"):
                self.x = tf.identity(self.x)

    def is_right(self, signature: Any) -> bool:
        got = signature(x=self.x)["y"].numpy()
        return got.shape == self.wanted.shape and bool(np.abs(got - self.wanted).max() <= self._limit)


def free_bytes() -> tuple[int, int]:
    with cuda.OnDevice(0):
        return driver.cuMemGetInfo()[1:]


class _MallocInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)  # Number 4 is the bytes in mapped blocks, and 7 those in others.


def memory() -> str:
    tftrt_dyn.wait_until_idle()
    ctypes.CDLL(None).malloc_trim(0)  # Or the figure would follow what malloc keeps of freed memory.
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    heap = ctypes.CFUNCTYPE(_MallocInfo)(("mallinfo2", ctypes.CDLL(None)))().fields
    host = f"host {resident / 2**20:.1f} MiB resident, {(heap[4] + heap[7]) / 2**20:.1f} MiB in use"
    if not cuda.device_count():
        return host
    free, total = free_bytes()
    gpu = f"whole card {(total - free) / 2**20:.0f} MiB"
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    with contextlib.suppress(OSError):  # In a container it may be missing, or list other process ids.
        for line in subprocess.run(query, capture_output=True, text=True).stdout.splitlines():
            pid, _, used = line.partition(", ")
            gpu += f", this process {used} MiB" * (pid == str(os.getpid()))
    pool = tf.config.experimental.get_memory_info("GPU:0")["current"]
    return f"{host}; GPU: {gpu}, TensorFlow's tensors {pool / 2**20:.2f} MiB"


def counters() -> str:
    return "; ".join(f"{each.engine_calls} engine calls, fallbacks {each.fallbacks}" for each in tftrt_dyn.stats())


def threads(path: str, calls: int, deadline: float) -> int:
    model = tf.saved_model.load(path)
    signature, shapes = model.signatures["serving_default"], [*SHAPES, *SHAPES, OUT_OF_RANGE]
    cases = [
        [Case(shape, bool(thread % 2), 100 * thread + at) for at, shape in enumerate(shapes)]
        for thread in range(THREADS)
    ]

    def work(thread: int, count: int) -> list[bool]:
        steps = (step for step in range(thread, thread + count) if time.monotonic() < deadline)
        function = through_graph(signature) if thread % 4 > 1 else signature
        return [cases[thread][step % len(shapes)].is_right(function) for step in steps]

    with ThreadPoolExecutor(THREADS) as pool:

        def phase(count: int) -> list[bool]:
            return [
                right for done in pool.map(work, range(THREADS), [-(-count // THREADS)] * THREADS) for right in done
            ]

        wrong = 0
        for _ in range(3):
            wrong += phase(calls // 100).count(False)
            tftrt_dyn.wait_until_idle()
        print(f"threads: after warm-up: {memory()}")
        made, started = 0, time.perf_counter()
        for _ in range(4):
            results = phase(calls // 4)
            made, wrong = made + len(results), wrong + results.count(False)
            print(f"threads: after {made} calls ({time.perf_counter() - started:.1f} s): {memory()}")
    print(f"threads: {THREADS} threads, {wrong} wrong answers; with the warm-up, {counters()}")
    return wrong


def loads(path: str, count: int, deadline: float) -> int:
    cases = [Case(SHAPES[0]), Case(SHAPES[1], on_gpu=True), Case(OUT_OF_RANGE)]
    gc.collect()
    gc.freeze()  # So that each collection below looks only at what is new.
    wrong = 0
    for number in range(-min(10, count), count + 1):
        model = tf.saved_model.load(path)
        wrong += sum(not case.is_right(model.signatures["serving_default"]) for case in cases)
        last = counters()
        del model
        gc.collect()
        is_late = time.monotonic() > deadline
        if number in range(0, count + 1, max(count // 4, 1)) or is_late:
            print(f"loads: {number} after warm-up, {len(tftrt_dyn.stats())} engines left: {memory()}")
        if is_late:
            break
    print(f"loads: {wrong} wrong answers; the last model had {last}")
    return wrong


def out_of_memory(path: str, scenario: str) -> int:
    """Each call must give the right answer or one of TensorFlow's errors."""
    shape = (8, 512, 512, 8)
    cases = {"host tensor": Case(shape), "GPU tensor": Case(shape, on_gpu=True)}
    if scenario == "starved":  # TensorFlow waits 10 s for each allocation that fails.
        del cases["host tensor"]
    model, wrong, blocks = tf.saved_model.load(path), 0, []
    signature = model.signatures["serving_default"]
    once.RETRY_SECONDS = 0

    def attempt(when: str) -> None:
        nonlocal wrong
        for name, case in cases.items():
            free = free_bytes()[0] >> 20
            try:
                outcome = "right" if case.is_right(signature) else "WRONG"
            except tf.errors.OpError as error:
                outcome = type(error).__name__
            wrong += outcome == "WRONG"
            print(f"{scenario}: {when}, {free} MiB free, {name}: {outcome}; {counters()}", flush=True)

    if scenario != "reserved":
        wrong += not Case(OUT_OF_RANGE).is_right(signature)  # cuDNN needs room to start.
        with cuda.OnDevice(0):
            for size in (1 << 32, 1 << 28, 1 << 24, 1 << 21):
                while not (result := driver.cuMemAlloc(size))[0]:
                    blocks.append(result[1])
    attempt("at first")
    if blocks:
        with cuda.OnDevice(0):
            for block in blocks:
                driver.cuMemFree(block)
        attempt("once freed")
    return wrong


def in_subprocess(path: str, scenario: str) -> int:
    if not cuda.device_count():
        print(f"{scenario}: needs a GPU")
        return 0
    environment = os.environ | {"TF_FORCE_GPU_ALLOW_GROWTH": str(scenario == "starved").lower()}
    command = [sys.executable, "-m", "benchmarks.stress", scenario, "--model", path]
    done = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True)
    print(f"{scenario}: exit code {done.returncode}", done.stderr[-2000:] * bool(done.returncode))
    return bool(done.returncode)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["threads", "loads"])
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--loads", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=600, help="stop threads or loads early, after this long")
    parser.add_argument("--model", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if unknown := set(flags.parts) - {"threads", "loads", *SCENARIOS}:
        parser.error(f"there is no part {min(unknown)!r}")
    if flags.model:
        return out_of_memory(flags.model, flags.parts[0])
    failures = 0
    engines = contextlib.nullcontext() if cuda.device_count() else tftrt_dyn.testing.reference_executor()
    with tempfile.TemporaryDirectory() as folder, engines:
        path = converted_model(Path(folder))
        for part in flags.parts:
            deadline = time.monotonic() + flags.seconds
            if part in SCENARIOS:
                failures += in_subprocess(path, part)
            elif part == "threads":
                failures += threads(path, flags.calls, deadline)
            else:
                failures += loads(path, flags.loads, deadline)
            sys.stdout.flush()
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
