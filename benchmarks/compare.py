"""Time tftrt_dyn beside TensorFlow, XLA and the ONNX route, in one run on one GPU.

    python -m benchmarks.compare --output results.json

Each contender has a process of its own. Those of a few models prepare at once; then they take turns to be timed.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

import numpy as np
from absl import app, flags

import tftrt_dyn
from benchmarks.contenders import CONTENDERS, through_graph
from benchmarks.table import markdown_tables
from benchmarks.timeline import timeline
from benchmarks.workloads import WORKLOADS
from tftrt_dyn import timing
from tftrt_dyn.engine.verify import relative_error

_MODELS = flags.DEFINE_list("models", list(WORKLOADS), "Which models to time.")
_CONTENDERS = flags.DEFINE_list(
    "contenders",
    "ours_fp16,ours_int8:bert,ours_fp32:resnet50,ours_fp32:mobilenet_v2,ours_fp32:unet,"
    "onnx_fp16,xla_fp32,xla_fp16,tensorflow",
    f"Of {', '.join(CONTENDERS)}. NAME:MODEL times one on that model only.",
)
_AT_ONCE = flags.DEFINE_integer("at_once", 2, "How many models prepare at once. Each takes up to 25 GB of the GPU.")
_PATIENCE = flags.DEFINE_integer("patience", 600, "Seconds after which a contender that is not ready is dropped.")
_OUTPUT = flags.DEFINE_string("output", None, "A JSON file for the results.")
_DEVICES = {"host_ms": "/CPU:0", "gpu_ms": "/GPU:0"}
_SEEDS = (1, 2)  # Conversion sees seed 0.
_READY, _CALLS_TO_WAKE = "ready", 3
_TURNS = 4  # So that a slow spell of the host falls on all contenders alike.


def _contend(model: str, contender: str, parent: Connection) -> None:
    try:
        workload = WORKLOADS[model]
        function = CONTENDERS[contender](workload.build(), [workload.feed(batch, 0) for batch in workload.batches])
        inputs = {
            (batch, column): [timing.placed(workload.feed(batch, seed), device) for seed in _SEEDS]
            for batch in workload.batches
            for column, device in _DEVICES.items()
        }
        callers = dict.fromkeys(inputs, function)
        for batch in workload.batches if contender == "ours_fp16" else ():
            inputs[batch, "graph_ms"], callers[batch, "graph_ms"] = inputs[batch, "host_ms"], through_graph(function)
        for key in [*inputs] * 2:
            timing.warm_up(callers[key], inputs[key])
        times: dict[tuple[int, str], list[float]] = {key: [] for key in inputs}
        for _ in range(_TURNS):
            parent.send(_READY)
            parent.recv()
            for key, tensors in inputs.items():
                calls = range(_CALLS_TO_WAKE + timing.TIMED_CALLS // _TURNS)
                times[key] += [timing.milliseconds(callers[key], tensors[at % 2]) for at in calls][_CALLS_TO_WAKE:]
        rows = []
        for batch in workload.batches:
            answers = [timing.call(function, tensors) for tensors in inputs[batch, "host_ms"]]
            outputs = [[each[workload.checked_output or next(iter(each))]] for each in answers]
            rows.append({"model": model, "batch": batch, "contender": contender, "outputs": outputs})
            rows[-1] |= {column: float(np.median(each)) for (of, column), each in times.items() if of == batch}
            if contender == "ours_fp16":
                rows[-1]["timeline"] = timeline(function, inputs[batch, "host_ms"], inputs[batch, "gpu_ms"][0])
        assert not any(each.fallbacks for each in tftrt_dyn.stats()), tftrt_dyn.stats()
        parent.send(rows)
    except Exception:
        parent.send(traceback.format_exc())


def _run_together(jobs: Sequence[tuple[str, str]]) -> list[dict[str, Any]]:
    spawning, started = multiprocessing.get_context("spawn"), time.monotonic()
    pipes = {job: spawning.Pipe() for job in jobs}
    workers = {job: spawning.Process(target=_contend, args=(*job, pipes[job][1])) for job in jobs}
    for job, worker in workers.items():
        worker.start()
        pipes[job][1].close()

    def receive(job: tuple[str, str], seconds: float) -> Any:
        try:
            return pipes[job][0].recv() if pipes[job][0].poll(max(seconds, 0)) else "not ready in time"
        except EOFError:
            return "its process died"

    replies = {job: receive(job, started + _PATIENCE.value - time.monotonic()) for job in jobs}
    for job in [job for job in jobs if replies[job] != _READY]:
        workers[job].kill()
        workers[job].join()
    while waiting := [job for job in jobs if replies[job] == _READY]:
        for job in waiting:
            pipes[job][0].send("go")
            replies[job] = receive(job, _PATIENCE.value)
    for job, worker in workers.items():
        worker.terminate()
        worker.join()
        if isinstance(replies[job], str):
            print(f"{job} has no figures: {replies[job]}", flush=True)
    return [row for reply in replies.values() if isinstance(reply, list) for row in reply]


def _with_errors(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Replace outputs with their distance from TensorFlow's, beside how far another input's output is."""
    outputs = {(row["model"], row["batch"], row["contender"]): row.pop("outputs") for row in rows}
    for row in rows:
        own = outputs[row["model"], row["batch"], row["contender"]]
        row["input_effect"] = relative_error(own, own[::-1])
        if reference := outputs.get((row["model"], row["batch"], "tensorflow")):
            row["error"] = relative_error(own, reference)
            row["is_right"] = bool(np.isfinite(row["error"]) and row["error"] < row["input_effect"] / 2)
    return rows


def main(_: Sequence[str]) -> None:
    chosen = [name.partition(":") for name in _CONTENDERS.value]
    rows: list[dict[str, Any]] = []
    for start in range(0, len(_MODELS.value), _AT_ONCE.value):
        models = _MODELS.value[start : start + _AT_ONCE.value]
        rows += _run_together([(model, name) for model in models for name, _, only in chosen if only in ("", model)])
        results = _with_errors([dict(row) for row in rows])
        if _OUTPUT.value:
            Path(_OUTPUT.value).write_text(json.dumps(results, indent=1))
    print(markdown_tables(results))


if __name__ == "__main__":
    app.run(main)
