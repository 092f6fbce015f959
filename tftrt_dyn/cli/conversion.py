"""`tftrt-dyn convert` and `tftrt-dyn analyze`."""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from absl import flags

from tftrt_dyn import pipeline
from tftrt_dyn.blockers import rank_blockers
from tftrt_dyn.cli.command import Command, Exit, Outcome
from tftrt_dyn.cli.sample_files import read_sample_files
from tftrt_dyn.cli.shapes import read_shapes
from tftrt_dyn.dot import to_dot
from tftrt_dyn.errors import ConversionError
from tftrt_dyn.graph.saved_model import SavedModel
from tftrt_dyn.options import MODES, TOLERANCES, Options
from tftrt_dyn.report import format_table
from tftrt_dyn.samples import declared_inputs

_DEFAULTS = Options()


def _define_shared(values: flags.FlagValues) -> None:
    for name, choices in {"precision": TOLERANCES, "mode": MODES}.items():
        default = getattr(_DEFAULTS, name)
        flags.DEFINE_string(name, default, f"One of {', '.join(choices)}. Default: {default}.", values)
    _define_count(values, "min_segment_size", f"The fewest nodes in an engine. Default: {_DEFAULTS.min_segment_size}.")
    _define_count(values, "max_batch_size", "The largest batch that an engine takes at once.")


def _define_count(values: flags.FlagValues, name: str, text: str) -> None:
    flags.DEFINE_integer(name, getattr(_DEFAULTS, name), text, lower_bound=1, flag_values=values)


def _define_convert(values: flags.FlagValues) -> None:
    _define_shared(values)
    flags.DEFINE_float("tolerance", None, "The largest error of an engine. Default: by precision.", flag_values=values)
    flags.DEFINE_bool("verify", True, "Compare each engine with TensorFlow. --noverify skips that.", values)
    flags.DEFINE_bool("build_at_runtime", False, "Let the loaded model build plans in the background.", values)
    _define_count(values, "max_runtime_plans", f"How many such plans to keep. Default: {_DEFAULTS.max_runtime_plans}.")
    flags.DEFINE_bool("overwrite", False, "Replace a SavedModel at DESTINATION.", values)


def _define_analyze(values: flags.FlagValues) -> None:
    _define_shared(values)
    flags.DEFINE_string("dot", None, "Draw the segments into this file, for Graphviz.", values)
    flags.DEFINE_bool("require_one_engine", False, "Exit with 5 unless each signature is one whole engine.", values)


def _arguments(values: flags.FlagValues, source: str) -> dict[str, Any]:
    options = {name: values[name].value for name in asdict(_DEFAULTS) if name in values}
    shapes = read_shapes(values, declared_inputs(SavedModel(source)))
    return options | {"samples": read_sample_files(values.samples), "shapes": shapes, "signatures": values.signatures}


def _convert(values: flags.FlagValues, source: str, destination: str) -> Outcome:
    report = pipeline.convert(source, destination, overwrite=values.overwrite, **_arguments(values, source))
    if not any(signature.engines for signature in report.signatures.values()):
        print(f"tftrt-dyn: {destination} has no engines, so it is no faster than its source.", file=sys.stderr)
    return Outcome(asdict(report), f"{report}\n\nWrote {destination}")


def _analyze(values: flags.FlagValues, source: str) -> Outcome:
    report = pipeline.analyze(source, **_arguments(values, source))
    if values.dot:
        try:
            Path(values.dot).expanduser().write_text(to_dot(report), encoding="utf-8")
        except OSError as error:
            raise ConversionError(f"Cannot write {values.dot}: {error.strerror}. Pick another --dot.") from None
    data, lines = asdict(report), [str(report)]
    for key, signature in report.signatures.items():
        data["signatures"][key]["blockers"] = list(map(asdict, rank_blockers(signature)))
    for title, signature in report.distinct_signatures().items():
        ranked = enumerate(rank_blockers(signature), 1)
        if rows := [(rank, it.op, it.between_engines, len(it.nodes), it.reason) for rank, it in ranked]:
            table = format_table(("rank", "op", "between engines", "nodes", "because"), rows)
            lines += ["", f"What keeps {title} from being one engine:", table]
    is_whole = all(len(each.engines) == 1 and not each.native_ops for each in report.signatures.values())
    return Outcome(
        data, "\n".join(lines), Exit.OK if is_whole or not values.require_one_engine else Exit.NOT_ON_TENSORRT
    )


CONVERT = Command(
    "convert",
    ("SOURCE", "DESTINATION"),
    "Write a copy of a SavedModel that runs on TensorRT.",
    _define_convert,
    _convert,
)
ANALYZE = Command(
    "analyze",
    ("SOURCE",),
    "Report what would convert, and what is in the way. Builds nothing.",
    _define_analyze,
    _analyze,
)
