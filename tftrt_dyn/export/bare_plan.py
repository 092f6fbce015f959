"""A signature as one plan that stands alone: with the signature's names, and no TensorFlow to fall back on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tftrt_dyn.engine.assemble import Assembly
from tftrt_dyn.engine.build import build_plan
from tftrt_dyn.engine.built import BuiltEngine
from tftrt_dyn.engine.manifest import GUARD_NAME, Profile
from tftrt_dyn.errors import BuildError, ConversionError, NodeRefused
from tftrt_dyn.graph.ir import Graph, Ref
from tftrt_dyn.graph.units import Signature
from tftrt_dyn.runtime import cuda

USE_SERVING = "Use export_for_serving, which keeps TensorFlow's ops."
GUARD_REMEDY = (
    f"Triton has no TensorFlow to answer the others. Pass guard='output' for an output {GUARD_NAME!r} that is false "
    "for such a call, or guard='drop' to leave them undetected, or use export_for_serving."
)


class Tensor(NamedTuple):
    name: str
    dtype: str  # TensorRT's name for it.
    shape: tuple[int, ...]  # With -1 for a size that varies.
    is_shape: bool


@dataclass
class BarePlan:
    contents: bytes
    inputs: list[Tensor]
    outputs: list[Tensor]
    profiles: list[Profile]
    per_example: bool  # Whether requests may be joined along the first axis.


def bare_plan(graph: Graph, signature: Signature, engine: BuiltEngine, guard: str | None) -> BarePlan:
    """Build `engine`, which computes all of `graph`, again."""
    # An optimistic twin is right only while its guard holds, and needs its sibling for the other calls.
    plan, *others = (each for each in engine.entry.plans if not each.recipe.optimistic)
    if others:
        raise ConversionError(
            f"This mode makes {1 + len(others)} plans for these shapes, and Triton loads one. "
            "Use mode='dynamic_shape', or give one shape."
        )
    if plan.guarded and guard is None:
        raise ConversionError(
            "The engine is exact only for calls that pass its checks, such as indices within range, or finite "
            f"boxes in NMS. {GUARD_REMEDY}"
        )
    has_guard = plan.guarded and guard == "output"
    inputs, outputs = _input_names(signature, engine), _outputs(graph, signature, engine)
    names = [*inputs, *outputs, *[GUARD_NAME] * has_guard]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ConversionError(f"Two tensors are called {repeated[0]!r}, which a plan does not allow. Rename one.")
    try:
        recipe = replace(plan.recipe, finite=plan.recipe.finite and has_guard)
        assembly = Assembly(replace(engine.segment.graph, outputs=list(outputs.values())), recipe)
        tensors = _name_tensors(assembly, names)
        profiles = [
            Profile(each.shapes, [each.values[plan.shape_inputs.index(at)] for at in assembly.shape_inputs])
            for each in plan.profiles
        ]
        contents = bytes(build_plan(assembly, profiles))
    except (NodeRefused, BuildError) as error:
        raise ConversionError(f"The plan does not build on its own: {error}. {USE_SERVING}") from None
    described = _describe(assembly, tensors, contents)
    batched = engine.entry.batched_outputs
    per_example = bool(batched and all(batched)) and not has_guard
    return BarePlan(contents, described[: len(inputs)], described[len(inputs) :], profiles, per_example)


def _input_names(signature: Signature, engine: BuiltEngine) -> list[str]:
    keys = {Ref(name): key for key, name in signature.inputs.items()}
    for ref, shape in zip(engine.segment.inputs, engine.entry.plans[0].recipe.shapes, strict=True):
        if ref not in keys:
            raise ConversionError(f"The engine reads {ref}, which is not an input of the signature. {USE_SERVING}")
        if not shape:
            raise ConversionError(f"The input {keys[ref]!r} is a scalar, which Triton lacks. Give it the shape [1].")
    return [keys[ref] for ref in engine.segment.inputs]


def _outputs(graph: Graph, signature: Signature, engine: BuiltEngine) -> dict[str, Ref]:
    """Each of the signature's outputs in the segment's graph. Two may be one tensor, and one may be an input."""
    segment = engine.segment
    inside = {ref: ref for ref in segment.graph.outputs}
    inside |= zip(segment.inputs, map(Ref, segment.graph.inputs), strict=True)
    for key, at in signature.outputs.items():
        if graph.outputs[at] not in inside:
            raise ConversionError(f"The output {key!r} does not come from the engine. Leave it out of the signature.")
    return {key: inside[graph.outputs[at]] for key, at in signature.outputs.items()}


def _name_tensors(assembly: Assembly, names: list[str]) -> list[Any]:
    """The inputs, then the outputs. One left without a name is the guard, and is dropped. Scalars get the shape [1]."""
    network = assembly.definition
    tensors = assembly.net.input_tensors
    for tensor in [network.get_output(index) for index in range(network.num_outputs)]:
        network.unmark_output(tensor)
        tensor.name += " before export"
        if len(tensors) < len(names):
            if not len(tensor.shape):
                layer = network.add_shuffle(tensor)
                layer.reshape_dims = (1,)
                tensor = layer.get_output(0)
            network.mark_output(tensor)
            tensors.append(tensor)
    for index, tensor in enumerate(tensors):  # First out of the way: a signature may use "input0" for another.
        tensor.name = f"exported tensor {index}"
    for tensor, name in zip(tensors, names, strict=True):
        tensor.name = name
    return tensors


def _describe(assembly: Assembly, tensors: list[Any], contents: bytes) -> list[Tensor]:
    """Triton compares its config with the loaded plan, in which profiles can fix more sizes than the network does."""
    if not cuda.device_count():
        return [Tensor(each.name, each.dtype.name, tuple(each.shape), each.is_shape_tensor) for each in tensors]
    library = assembly.net.backend
    with cuda.OnDevice(0):
        runtime = library.trt.Runtime(library.logger)
        engine = runtime.deserialize_cuda_engine(contents)
        if engine is None:
            raise ConversionError(f"The plan does not load: {library.explain_refusal(library.take_error())}")
        described = [
            Tensor(name, each.dtype.name, tuple(engine.get_tensor_shape(name)), engine.is_shape_inference_io(name))
            for each in tensors
            for name in [each.name]
        ]
        del engine  # Before its runtime.
    return described
