"""The ways to run a model. Each gives a function that takes tensors by name and returns tensors by name."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tftrt_dyn
from benchmarks.workloads import Feed, Servable

_folders: list[tempfile.TemporaryDirectory[str]] = []  # Removed at exit.
_loaded: list[Any] = []  # A signature does not keep its model alive.


def saved(model: Servable) -> str:
    _folders.append(tempfile.TemporaryDirectory())
    model.save(f"{_folders[-1].name}/model")
    return f"{_folders[-1].name}/model"


def signature(path: str) -> Any:
    _loaded.append(tf.saved_model.load(path))
    return _loaded[-1].signatures["serving_default"]


def through_graph(function: Any) -> Any:
    """A converted signature without its shortcut, as it runs inside a larger graph or a server."""
    return super(type(function), function).__call__


def tensorflow(model: Servable, samples: Sequence[Feed]) -> Any:
    return signature(saved(model))


def xla(model: Servable, samples: Sequence[Feed], mixed: bool) -> Any:
    """Frozen, and called as a concrete function, which costs no more than a loaded signature does."""
    if mixed:
        model.use_mixed_float16()
    traced = tf.function(model.compilable, autograph=False).get_concrete_function(**model.specs)
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)

    @tf.function(jit_compile=True, autograph=False)
    def compiled(**inputs: tf.Tensor) -> Any:
        return tf.nest.pack_sequence_as(traced.structured_outputs, tf.nest.flatten(frozen(**inputs)))

    whole = tf.function(lambda **inputs: model.finish(compiled(**inputs)), autograph=False) if model.rest else compiled
    return whole.get_concrete_function(**model.specs)


def onnx(model: Servable, samples: Sequence[Feed]) -> Any:
    from benchmarks.onnx_route import through_onnx  # Only this contender needs tf2onnx.

    model.use_mixed_float16()
    return through_onnx(model, saved, samples)


def ours(model: Servable, samples: Sequence[Feed], precision: str) -> Any:
    path = saved(model)
    # Like its peers in reduced precision, it keeps its types whatever the error. The benchmark reports that.
    options = {"precision": precision, "verify": precision == "fp32", "progress": False}
    report = tftrt_dyn.convert(path, path + "_trt", samples=samples, **options)
    assert not report.signatures["serving_default"].native_ops, report
    return signature(path + "_trt")


CONTENDERS: dict[str, Callable[[Servable, Sequence[Feed]], Any]] = {
    "tensorflow": tensorflow,
    "xla_fp32": functools.partial(xla, mixed=False),
    "xla_fp16": functools.partial(xla, mixed=True),
    "onnx_fp16": onnx,
    **{f"ours_{name}": functools.partial(ours, precision=name) for name in ("fp32", "fp16", "bf16", "int8")},
}
