"""`tftrt-dyn benchmark`."""

from __future__ import annotations

from typing import Any

from absl import flags

from tftrt_dyn import timing
from tftrt_dyn.cli.command import Command, Exit, Outcome, with_progress
from tftrt_dyn.cli.pair import Pair, running, shapes_of
from tftrt_dyn.report import format_table
from tftrt_dyn.samples import Feed

_MOST_CALLS = 1_000_000


def _define(values: flags.FlagValues) -> None:
    text = f"Timed calls of each model for each shape. Default: {timing.TIMED_CALLS}."
    flags.DEFINE_integer("calls", timing.TIMED_CALLS, text, 1, _MOST_CALLS, values)


def _benchmark(values: flags.FlagValues, source: str, converted: str) -> Outcome:
    pair = Pair(source, converted, values, ("opt",))
    models = {"source_ms": pair.source, "converted_ms": pair.converted}
    loaded = {column: pair.load(path) for column, path in models.items()}
    cases: dict[tuple[str, str], list[Feed]] = {}
    for key, feeds in pair.feeds.items():
        for feed in feeds:
            cases.setdefault((key, shapes_of(feed)), []).append(feed)

    results = []
    for (key, shapes), feeds in with_progress(list(cases.items()), "Timing", values):
        result: dict[str, Any] = {"signature": key, "shapes": shapes}
        tensors = [timing.placed(feed) for feed in feeds]
        for column, path in models.items():
            with running(path, feeds[0]):
                result[column] = timing.median_milliseconds(loaded[column].signatures[key], tensors, values.calls)
        results.append(result | {"speedup": result["source_ms"] / result["converted_ms"]})

    engine_calls, fallbacks = pair.engine_use()
    data = {"results": results, "engine_calls": engine_calls, "fallbacks": fallbacks, "skipped": pair.skipped}
    rows = [
        (it["signature"], it["shapes"], f"{it['source_ms']:.3f}", f"{it['converted_ms']:.3f}", f"{it['speedup']:.2f}x")
        for it in results
    ]
    lines = [format_table(("signature", "shapes", "source ms", "converted ms", "speed-up"), rows)]
    lines += [f"Medians of {values.calls} calls, from host tensors to numpy arrays."]
    lines += pair.notes(engine_calls, fallbacks)
    if fallbacks or not engine_calls:
        return Outcome(data, "\n".join([*lines, "These are not the times of the engines."]), Exit.NOT_ON_TENSORRT)
    return Outcome(data, "\n".join(lines))


BENCHMARK = Command(
    "benchmark", ("SOURCE", "CONVERTED"), "Time a converted model beside its source.", _define, _benchmark
)
