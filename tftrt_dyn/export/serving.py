"""Export a converted model as the next version for TensorFlow Serving."""

from __future__ import annotations

import os
from typing import Any

from tftrt_dyn.export.prediction_log import WARMUP_FILE, write_requests
from tftrt_dyn.export.source import opened
from tftrt_dyn.export.versions import Export, check_base, publish_next
from tftrt_dyn.export.warmup import Warmup
from tftrt_dyn.options import Options
from tftrt_dyn.output import staging_folder
from tftrt_dyn.pipeline import compile_model, progress_steps
from tftrt_dyn.write import write_model


def export_for_serving(
    model_or_path: Any,
    base_dir: str | os.PathLike[str],
    *,
    samples: Any = None,
    shapes: Any = None,
    signatures: Any = None,
    warmup: Any = None,
    **options: Any,
) -> Export:
    """Convert a SavedModel, Keras model or `tf.Module` into the next numbered folder of `base_dir`.

    `warmup` holds real requests, in the forms of `samples`, or is False for none. By default the source's own are
    kept, or else synthetic ones are made. The other arguments are `convert`'s. See docs/serving.md.
    """
    settings, warmup = Options.named(options), None if warmup is True else [] if warmup is False else warmup
    with opened(model_or_path, signatures) as (model, keys):
        base, chooser = check_base(model.path, base_dir), Warmup(model, warmup)
        keeps_own = warmup is None and (model.path / WARMUP_FILE).is_file()
        with staging_folder(base) as folder, progress_steps(settings) as step:
            report, engines = compile_model(model, samples, shapes, keys, settings, step, on_inputs=chooser.read)
            step("Trying warm-up requests")
            requests = chooser.synthetic(report) if warmup is None and not keeps_own else chooser.real
            step("Writing the model")
            write_model(model, engines, folder)
            if requests:
                write_requests(folder / WARMUP_FILE, requests)
            elif not keeps_own:
                (folder / WARMUP_FILE).unlink(missing_ok=True)
            return Export(publish_next(folder, base), report)
