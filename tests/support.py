"""What end-to-end tests share: convert a model, and compare it with the original."""

import contextlib
import gc
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.autograph.impl import api as autograph

import tftrt_dyn
from tftrt_dyn.engine.verify import relative_error
from tftrt_dyn.runtime import cuda

DEFAULT = "serving_default"


def engines_running():
    """Real engines on a GPU, and otherwise the reference executor."""
    return contextlib.nullcontext() if cuda.device_count() else tftrt_dyn.testing.reference_executor()


def with_tf32(tolerance):
    """Options of `convert_and_compare` that leave TF32 on, as users do. `tolerance` holds where there is no GPU."""
    return {"tf32": True, "tolerance": 0.02 if cuda.device_count() else tolerance}


def save(function, path, **specs):
    """Save `function`, with TensorSpecs by argument name, as a model's default signature."""
    module = tf.Module()
    traced = tf.function(function, autograph=False).get_concrete_function(
        **{name: tf.TensorSpec.from_spec(spec, name) for name, spec in specs.items()}
    )
    module.captured = list(traced.variables)
    tf.saved_model.save(module, str(path), traced)
    return path


def call(model, feed, key=DEFAULT):
    results = model.signatures[key](**{name: tf.constant(value) for name, value in feed.items()})
    return {name: np.asarray(tensor) for name, tensor in results.items()}


def stats_of(path):
    return [each for each in tftrt_dyn.stats() if Path(each.model) == Path(path)]


def assert_close(got, wanted, tolerance):
    """Lists of output dicts agree: integers exactly, and floats within a share of each output's range."""
    for name in wanted[0]:
        assert [out[name].dtype for out in got] == [out[name].dtype for out in wanted], name
        error = relative_error([[out[name]] for out in got], [[out[name]] for out in wanted])
        assert error <= tolerance, f"{name} differs by {error:.3g} of its range"


def convert_and_compare(source, feeds, *, engines=1, whole=True, tolerance=1e-4, samples=True, tf32=False, **options):
    """Convert the SavedModel at `source`, run it on `feeds` with no fallback, and compare it with TensorFlow's CPU.

    `feeds` is a list of dicts, or {signature: list}. `engines` is their number in each signature (None: at least
    one). With `whole`, no computing node stays in TensorFlow. `samples` is True for the feeds themselves.
    TF32 is off by default, so that float32 results are comparable. Returns the report.
    """
    feeds = feeds if isinstance(feeds, dict) else {DEFAULT: feeds}
    destination = Path(f"{source}_trt")
    tf.config.experimental.enable_tensor_float_32_execution(tf32)
    try:
        options = {"min_segment_size": 1, "progress": False, "overwrite": True} | options
        report = tftrt_dyn.convert(source, destination, samples=feeds if samples is True else samples, **options)
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(True)
    for key in feeds:
        signature = report.signatures[key]
        assert not (whole and signature.native_ops), str(report)
        assert len(signature.engines) == engines if engines is not None else signature.engines, str(report)

    # On a GPU, other kernels answer once the background thread has recorded the samples' shapes.
    # Both models get the same calls, as they may have state.
    passes = [key for key in feeds for _ in range(2 if cuda.device_count() else 1)]
    with tf.device("/CPU:0"):
        original = tf.saved_model.load(str(source))
        wanted = [[call(original, feed, key) for feed in feeds[key]] for key in passes]
    converted = tf.saved_model.load(str(destination))
    with engines_running():
        for key, answers in zip(passes, wanted, strict=True):
            assert_close([call(converted, feed, key) for feed in feeds[key]], answers, tolerance)
            tftrt_dyn.wait_until_idle()
    counters = stats_of(destination)
    assert sum(each.engine_calls for each in counters) >= sum(map(len, feeds.values())), counters
    assert not any(each.fallbacks for each in counters), counters
    del original, converted
    gc.collect()
    return report


def rewritten_by_autograph(action):
    """The names of the functions that AutoGraph tries to rewrite while `action` runs."""
    with mock.patch.object(autograph, "_convert_actual", side_effect=autograph._convert_actual) as rewrite:
        action()
    return [each.args[0].__name__ for each in rewrite.call_args_list]
