"""Export a model that is one engine as the next version in a Triton model repository."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path
from typing import Any

from tftrt_dyn.engine import backend
from tftrt_dyn.errors import ConversionError
from tftrt_dyn.export.bare_plan import GUARD_REMEDY, USE_SERVING, bare_plan
from tftrt_dyn.export.source import opened
from tftrt_dyn.export.triton_config import config_text
from tftrt_dyn.export.versions import Export, check_base, publish_next, versions
from tftrt_dyn.graph.saved_model import SavedModel
from tftrt_dyn.options import Options
from tftrt_dyn.output import staging_folder
from tftrt_dyn.pipeline import compile_model, progress_steps
from tftrt_dyn.report import SignatureReport

CONFIG_FILE, PLAN_FILE = "config.pbtxt", "model.plan"
_DEFAULT_SIGNATURE = "serving_default"


def export_for_triton(
    model_or_path: Any,
    base_dir: str | os.PathLike[str],
    *,
    samples: Any = None,
    shapes: Any = None,
    signatures: Any = None,
    guard: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Export:
    """Write `base_dir`/config.pbtxt and the next `base_dir`/N/model.plan. The folder's name is the model's.

    `guard` is "output" or "drop", for an engine that is exact only on some inputs. `overwrite` allows replacing a
    config that the new plan does not fit. The other arguments are `convert`'s. See docs/serving.md.
    """
    settings = Options.named({"min_segment_size": 1} | options)
    if guard not in (None, "output", "drop"):
        raise ConversionError(f"guard must be 'output' or 'drop'; got {guard!r}.")
    if (name := backend.get().name) != backend.ENTERPRISE:
        raise ConversionError(
            f"Triton loads plans from the `tensorrt` package, and this process uses {name}, whose plans it cannot "
            "read. On the GPU that will serve, install the `tensorrt` version of your Triton release, "
            "or use export_for_serving."
        )
    if settings.precision in ("fp16", "int8") and guard is None:
        raise ConversionError(f"In {settings.precision}, only calls that do not overflow are right. {GUARD_REMEDY}")
    with opened(model_or_path, signatures) as (model, keys):
        base, key = check_base(model.path, base_dir), _one_signature(model, keys)
        with staging_folder(base) as folder, progress_steps(settings) as step:
            report, engines = compile_model(model, samples, shapes, key, settings, step)
            _require_one_engine(report.signatures[key])
            [(unit, [engine])] = engines.items()
            step("Building the plan with the signature's names")
            plan = bare_plan(unit.graph, unit.signatures[key], engine, guard)
            (folder / PLAN_FILE).write_bytes(plan.contents)
            return Export(_publish(folder, base, config_text(base.name, plan).encode(), overwrite), report)


def _one_signature(model: SavedModel, given: Any) -> str:
    if given is None:
        given = _DEFAULT_SIGNATURE if _DEFAULT_SIGNATURE in model.signatures else model.signatures
    keys = [given] if isinstance(given, str) else list(given)
    if len(keys) != 1:
        raise ConversionError(
            f"A Triton model has one signature. Pass one of {list(model.signatures)} as `signatures`."
        )
    return keys[0]


def _require_one_engine(report: SignatureReport) -> None:
    if report.native_ops or len(report.engines) != 1:
        first = "".join(f", such as {node.op} {node.name!r} ({node.reason})" for node in report.native_ops[:1])
        raise ConversionError(
            f"Triton needs the model as one engine. It is {len(report.engines)} engine(s) and "
            f"{len(report.native_ops)} node(s) in TensorFlow{first}. {USE_SERVING}"
        )


def _publish(folder: Path, base: Path, config: bytes, overwrite: bool) -> Path:
    """Versions share one config, which people edit. Each keeps the one made for it, to tell when that must change."""
    (folder / CONFIG_FILE).write_bytes(config)
    shared, lock = base / CONFIG_FILE, os.open(base, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        fitting = [shared, *(path / CONFIG_FILE for path in versions(base)[-1:])]
        if shared.exists() and any(path.is_file() and path.read_bytes() == config for path in fitting):
            return publish_next(folder, base)
        if shared.exists() and not overwrite:
            raise ConversionError(
                f"{shared} was not made for these inputs, outputs and profiles. Pass overwrite=True to replace it, "
                "or export to another folder."
            )
        with staging_folder(base) as spare:
            (spare / CONFIG_FILE).write_bytes(config)
            version = publish_next(folder, base)
            (spare / CONFIG_FILE).replace(shared)
        return version
    finally:
        os.close(lock)
