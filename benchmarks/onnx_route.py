"""The peer route tf2onnx -> TensorRT-RTX, with EAGER kernels and built-in CUDA graphs, inside a bare engine op."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
import tf2onnx

from benchmarks.workloads import Feed, Servable
from tftrt_dyn.engine import backend
from tftrt_dyn.graph.emit import Emitter, anchored_outputs
from tftrt_dyn.graph.ir import Ref, constant, make_node
from tftrt_dyn.graph.saved_model import SavedModel
from tftrt_dyn.graph.units import read_units
from tftrt_dyn.runtime import op
from tftrt_dyn.runtime.kernels import Kernel


def through_onnx(model: Servable, save: Callable[[Servable], str], samples: Sequence[Feed]) -> Any:
    traced = tf.function(model.compilable, autograph=False).get_concrete_function(**model.specs)

    def flat(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        # tf2onnx would transpose uint8 images, which TensorRT refuses.
        inputs = {name: tf.cast(x, tf.float32) if x.dtype == tf.uint8 else x for name, x in inputs.items()}
        return {f"y{index}": y for index, y in enumerate(tf.nest.flatten(model.compilable(**inputs)))}

    context, outputs = _context(*_to_onnx(save(replace(model, compilable=flat, rest=None))), samples)

    class Bare(Kernel):
        def compute(self, kernel_context: int, status: int) -> None:
            for index, name in enumerate(model.specs):
                shape, address = self._api.input(kernel_context, index, status)
                context.set_input_shape(f"{name}:0", shape)
                context.set_tensor_address(f"{name}:0", address)
            for index, name in enumerate(outputs):
                shape = tuple(context.get_tensor_shape(name))
                address = self._api.allocate_output(kernel_context, index, tf.float32.as_datatype_enum, shape, status)
                context.set_tensor_address(name, address)
            assert context.execute_async_v3(self._api.compute_stream(kernel_context))

    attrs = ("T: list(type)", "N: int")
    op.define(sys.tftrt_dyn_registered, op.OpDefinition("BareEngine", Bare, ("x: T",), ("y: N * float",), attrs, ()))

    def run(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        tensors = [inputs[name] for name in model.specs]
        node = make_node("", "BareEngine", [], [], T=[x.dtype for x in tensors], N=len(outputs))
        with tf.device("/GPU:0"):
            results = tf.compat.v1.get_default_graph().create_op("BareEngine", tensors, attrs=node.attrs).outputs
        return model.finish(tf.nest.pack_sequence_as(traced.structured_outputs, results))

    return tf.function(run, autograph=False).get_concrete_function(**model.specs)


def _to_onnx(path: str) -> tuple[Any, list[str]]:
    """tf2onnx stops at Keras's `jit_compile` calls and at Erfc, so it gets an inlined graph with Erf."""
    [unit] = read_units(SavedModel(path), ["serving_default"])
    graph, signature = unit.graph, unit.signatures["serving_default"]
    for node in [node for node in graph if node.op == "Erfc"]:
        one = graph.add(constant(node.name + "/one", 1, node.outputs[0].dtype))
        node.op, node.inputs = "Sub", [one, graph.add(replace(node, name=node.name + "/erf", op="Erf"))]
    graph.outputs = anchored_outputs(graph)
    graph.inputs = list(signature.inputs.values())
    graph.prune()
    inputs = {name: Ref(key) for key, name in signature.inputs.items()}
    with tf.Graph().as_default() as feeds:
        for name, ref in inputs.items():
            tf.compat.v1.placeholder(*graph.spec(Ref(name)), name=ref.node)
    graph_def = feeds.as_graph_def()
    graph_def.node.extend(Emitter().top_level(graph, "model/", inputs))
    outputs = [f"model/{graph.outputs[at]}" for at in signature.outputs.values()]
    converted, _ = tf2onnx.convert.from_graph_def(graph_def, None, list(map(str, inputs.values())), outputs, opset=17)
    return converted, outputs


def _context(converted: Any, outputs: list[str], samples: Sequence[Feed]) -> tuple[Any, list[str]]:
    library = backend.get()
    trt, network = library.trt, library.create_network()
    parser = trt.OnnxParser(network, library.logger)
    assert parser.parse(converted.SerializeToString()), parser.get_error(0)
    config, profile = library.builder.create_builder_config(), library.builder.create_optimization_profile()
    for name in samples[0]:
        shapes = [sample[name].shape for sample in samples]
        profile.set_shape(f"{name}:0", *(pick(shapes, 0).tolist() for pick in (np.min, np.max, np.max)))
    config.add_optimization_profile(profile)
    plan = library.builder.build_serialized_network(network, config)
    assert plan, library.take_error()
    engine = trt.Runtime(library.logger).deserialize_cuda_engine(plan)
    assert engine, library.take_error()
    settings = engine.create_runtime_config()
    settings.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.EAGER
    settings.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
    _kept.extend([engine, settings])
    return engine.create_execution_context(settings), outputs


_kept: list[Any] = []
