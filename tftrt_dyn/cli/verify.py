"""`tftrt-dyn verify`."""

from __future__ import annotations

import contextlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from absl import flags

from tftrt_dyn import timing
from tftrt_dyn.cli.command import Command, Exit, Outcome, with_progress
from tftrt_dyn.cli.pair import Pair, running
from tftrt_dyn.engine.manifest import FILE_PREFIX, EngineEntry
from tftrt_dyn.engine.verify import relative_error
from tftrt_dyn.options import TOLERANCES
from tftrt_dyn.report import format_table
from tftrt_dyn.runtime import cuda
from tftrt_dyn.testing import reference_executor

Answers = list[dict[str, Any]]
_NO_GPU = (
    "There is no GPU, so the reference executor evaluated the engines' networks. The plans themselves did not run."
)


def _define(values: flags.FlagValues) -> None:
    text = "The largest error, as a share of an output's largest magnitude. Default: that of the conversion."
    flags.DEFINE_float("tolerance", None, text, lower_bound=0, flag_values=values)


def _verify(values: flags.FlagValues, source: str, converted: str) -> Outcome:
    pair, on_gpu = Pair(source, converted, values, ("min", "opt", "max")), bool(cuda.device_count())
    with tf.device("/CPU:0"):  # On a GPU, TensorFlow itself rounds products to TF32.
        model = pair.load(pair.source)
        wanted = {key: _answers(pair, pair.source, model, key, values) for key in pair.feeds}
    model, got, without_engines = pair.load(pair.converted), {}, []
    with contextlib.nullcontext() if on_gpu else reference_executor():
        for key in pair.feeds:
            before = pair.engine_use()
            got[key] = _answers(pair, pair.converted, model, key, values)
            without_engines += [key] * (pair.engine_use() == before)
    engine_calls, fallbacks = pair.engine_use()

    tolerance = _default_tolerance(pair.converted) if values.tolerance is None else values.tolerance
    errors = {(key, name): _error(got[key], wanted[key], name) for key in wanted for name in sorted(wanted[key][0])}
    if any(math.isinf(error) or error > tolerance for error in errors.values()):
        code, verdict = Exit.DISAGREES, f"FAILED: the models disagree (tolerance {tolerance:g})."
    elif fallbacks or not engine_calls:
        code, verdict = Exit.NOT_ON_TENSORRT, "FAILED: TensorFlow's ops answered in place of an engine."
    else:
        code, verdict = Exit.OK, f"Passed: {engine_calls} engine call(s), all outputs within {tolerance:g}."

    data = {
        "passed": code == Exit.OK,
        "ran_on": "gpu" if on_gpu else "reference executor",
        "tolerance": tolerance,
        "outputs": [
            {"signature": key, "output": name, "error": None if math.isinf(error) else error}
            for (key, name), error in errors.items()
        ],
        "engine_calls": engine_calls,
        "fallbacks": fallbacks,
        "skipped": pair.skipped,
        "without_engines": without_engines,
    }
    rows = [
        (key, name, len(wanted[key]), "differs" if math.isinf(error) else f"{error:.1e}")
        for (key, name), error in errors.items()
    ]
    table = format_table(("signature", "output", "feeds", "error"), rows)
    lines = [table, *[_NO_GPU] * (not on_gpu), *(f"{key} ran no engine." for key in without_engines)]
    return Outcome(data, "\n".join([*lines, *pair.notes(engine_calls, fallbacks), verdict]), code)


def _answers(pair: Pair, path: Path, model: Any, key: str, values: flags.FlagValues) -> Answers:
    answers = []
    for feed in with_progress(pair.feeds[key], "Running the source" if path == pair.source else "Verifying", values):
        with running(path, feed):
            answers.append(timing.call(model.signatures[key], timing.placed(feed)))
    return answers


def _error(got: Answers, wanted: Answers, name: str) -> float:
    if name not in got[0]:
        return math.inf
    # A scalar string arrives as bytes.
    ours, theirs = (
        [[np.asarray(each[name], object if isinstance(each[name], bytes) else None)] for each in answers]
        for answers in (got, wanted)
    )
    return relative_error(ours, theirs) if ours[0][0].dtype == theirs[0][0].dtype else math.inf


def _default_tolerance(model: Path) -> float:
    """The loosest that any of the model's engines was converted with."""
    tolerances = []
    for path in (model / "assets").glob(f"{FILE_PREFIX}*.manifest.json"):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # The engines report a damaged manifest.
            entries = json.loads(path.read_bytes())["engines"].values()
            tolerances += [EngineEntry.from_json(entry).tolerance for entry in entries]
    return max(tolerances, default=TOLERANCES["fp32"])


VERIFY = Command(
    "verify", ("SOURCE", "CONVERTED"), "Check that the engines answer, and agree with the source.", _define, _verify
)
