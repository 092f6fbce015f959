"""Convert TensorFlow SavedModels to run on TensorRT, with dynamic shapes. Importing this registers the engine op."""

import os
import sys
from pathlib import Path

from tftrt_dyn.errors import ConversionError, Unsupported
from tftrt_dyn.options import ShapeRange, ValueRange
from tftrt_dyn.runtime import op
from tftrt_dyn.runtime.background import wait_until_idle
from tftrt_dyn.runtime.engine import set_strict, stats
from tftrt_dyn.runtime.settings import settings

__version__ = "0.4.1"
__all__ = [
    "ConversionError",
    "Report",
    "ShapeRange",
    "Unsupported",
    "ValueRange",
    "analyze",
    "convert",
    "export_for_serving",
    "export_for_triton",
    "register_converter",
    "set_strict",
    "stats",
    "testing",
    "wait_until_idle",
]

# The C loader sets this. Its host has TensorFlow linked in, and must not get a second one from Python.
if hasattr(sys, "tftrt_dyn_in_cpp_host"):
    op.register(None)
else:
    # TensorFlow reads its log level as it loads, which is before the command line's own code can run.
    if sys.orig_argv[1:3] == ["-m", __name__] or Path(sys.argv[0]).name == "tftrt-dyn":
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

    import tensorflow as tf

    op.register(str(Path(tf.sysconfig.get_lib(), "libtensorflow_cc.so.2")))

    from tftrt_dyn import testing
    from tftrt_dyn.direct import loading
    from tftrt_dyn.engine.rebuild import rebuild
    from tftrt_dyn.export.serving import export_for_serving
    from tftrt_dyn.export.triton import export_for_triton
    from tftrt_dyn.network import register_converter
    from tftrt_dyn.pipeline import analyze, convert
    from tftrt_dyn.report import Report

    settings.build = rebuild
    settings.tensorflow_gpus = lambda: [int(gpu.name.split(":")[-1]) for gpu in tf.config.get_visible_devices("GPU")]
    loading.register()
