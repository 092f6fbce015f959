"""Draw the results of benchmarks.compare.

python -m benchmarks.chart results.json docs/speed.svg
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.table import TITLES, best_times, row_title

_COLOURS = {"tensorflow": "#bbbbbb", "onnx_fp16": "#e69f00", "ours_fp16": "#0072b2"}


def draw(results: Path, picture: Path) -> None:
    times = best_times(json.loads(results.read_text()), "host_ms")
    times = {key: row for key, row in times.items() if {"xla", "ours_fp16"} <= set(row)}
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 0.4 * len(times) + 1.2), layout="constrained")
    places = np.arange(len(times))
    colours = {name: colour for name, colour in _COLOURS.items() if any(name in row for row in times.values())}
    for offset, (name, colour) in enumerate(colours.items(), -1):
        speeds = [row["xla"] / row.get(name, np.nan) for row in times.values()]
        bars = axes.barh(places + offset * 0.27, speeds, 0.27, color=colour, label=TITLES[name])
    axes.bar_label(bars, fmt="%.1f×", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=1, label=TITLES["xla"])
    axes.set_yticks(places, [row_title(*key) for key in times], fontsize=9)
    axes.set(xlabel="Speed relative to the best XLA, from host tensors (* held out)", ylim=(len(times) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(picture, metadata={"Date": None} if picture.suffix == ".svg" else None)


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))
