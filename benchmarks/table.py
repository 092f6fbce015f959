"""The results of benchmarks.compare as Markdown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import geometric_mean
from typing import Any

from benchmarks.timeline import ENGINE, STEPS
from benchmarks.workloads import WORKLOADS

Times = dict[tuple[str, int], dict[str, float]]
TITLES = {
    "tensorflow": "TensorFlow",
    "xla": "Best XLA",
    "xla_fp32": "XLA FP32 alone",
    "xla_fp16": "XLA FP16 alone",
    "onnx_fp16": "ONNX route",
    "ours_fp32": "Ours FP32",
    "ours_fp16": "Ours FP16",
    "ours_graph": "Ours FP16, by graph",
    "ours_bf16": "Ours BF16",
    "ours_int8": "Ours INT8",
}
_PEERS = ("tensorflow", "xla", "onnx_fp16")


def best_times(results: Sequence[Mapping[str, Any]], column: str) -> Times:
    """By model and batch. The faster XLA is the best one, but only where both were timed."""
    times: Times = {}
    for result in results:
        row = times.setdefault((result["model"], result["batch"]), {})
        row[result["contender"]] = result[column]
        if column == "host_ms" and "graph_ms" in result:
            row["ours_graph"] = result["graph_ms"]
    for row in times.values():
        if len(both := [name for name in row if name.startswith("xla")]) == 2:
            row["xla"] = min(row.pop(name) for name in both)
    return times


def row_title(model: str, batch: int) -> str:
    return f"{WORKLOADS[model].title}{'*' * WORKLOADS[model].held_out}, {batch}"


def markdown_tables(results: Sequence[Mapping[str, Any]]) -> str:
    parts = [f"{title}\n\n{_table(best_times(results, column))}" for column, title in _COLUMNS.items()]
    parts.append(f"Where our FP16 call from host tensors spends its time, ms:\n\n{_timelines(results)}")
    errors: dict[str, float] = {}
    for result in (each for each in results if "error" in each):
        errors[result["contender"]] = max(result["error"], errors.get(result["contender"], 0))
    parts.append("Largest error: " + ", ".join(f"{name} {error:.1e}" for name, error in errors.items()))
    wrong = [(each["model"], each["batch"], each["contender"]) for each in results if not each.get("is_right", True)]
    return "\n\n".join(parts + [f"Closer to another input's answer than is plausible: {wrong}"] * bool(wrong))


_COLUMNS = {"host_ms": "From host tensors, ms:", "gpu_ms": "From GPU tensors, ms:"}


def _table(times: Times) -> str:
    names = [name for name in TITLES if any(name in row for row in times.values())]
    peers = [name for name in _PEERS if name in names and "ours_fp16" in names]
    gains = {
        peer: {key: row[peer] / row["ours_fp16"] for key, row in times.items() if {peer, "ours_fp16"} <= set(row)}
        for peer in peers
    }
    lines = [["Model, batch", *(TITLES[name] for name in names), *(f"× {TITLES[peer]}" for peer in peers)]]
    for key, row in times.items():
        cells = [row.get(name) for name in names] + [gains[peer].get(key) for peer in peers]
        lines.append([row_title(*key), *("" if cell is None else f"{cell:.2f}" for cell in cells)])
    for title, held_out in {"Geometric mean, tuned on": False, "Geometric mean, held out*": True}.items():
        groups = [
            [x for (model, _), x in gains[peer].items() if WORKLOADS[model].held_out == held_out] for peer in peers
        ]
        if any(groups):
            lines.append([title, *[""] * len(names), *(f"**{geometric_mean(x):.2f}**" if x else "" for x in groups)])
    return _markdown(lines)


def _timelines(results: Sequence[Mapping[str, Any]]) -> str:
    lines = [["Model, batch", *STEPS, ENGINE]]
    for result in (each for each in results if "timeline" in each):
        cells = [f"{result['timeline'][step]:.2f}" if step in result["timeline"] else "" for step in lines[0][1:]]
        lines.append([row_title(result["model"], result["batch"]), *cells])
    return _markdown(lines)


def _markdown(lines: Sequence[Sequence[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(lines[0]) - 1)
    return "\n".join("| " + " | ".join(line) + " |" for line in [lines[0], rule, *lines[1:]])
