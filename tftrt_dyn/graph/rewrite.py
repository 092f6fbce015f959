"""Edit a model's proto so that its signatures run the converted graphs. All else in it stays as it is.

Loading and saving the model again would be simpler, but that alters SignatureDefs and breaks TF1 variables.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tftrt_dyn.graph import ops
from tftrt_dyn.graph.assets import RegisteredAssets, register_assets
from tftrt_dyn.graph.emit import Emitter, anchored_outputs
from tftrt_dyn.graph.ir import Ref
from tftrt_dyn.graph.parse import callee, library_of
from tftrt_dyn.graph.saved_model import SavedModel
from tftrt_dyn.graph.units import Endpoint, Unit
from tftrt_dyn.graph.way_out import MANIFEST

# The name under which `tf.saved_model.load` finds `direct.loading`. Loaders that do not know it make a plain object.
CONVERTED_FUNCTIONS = "tftrt_dyn.ConvertedFunctions"


def rewrite(model: SavedModel, units: Sequence[Unit], files: Sequence[str]) -> None:
    """`units` have their engines spliced in. `files` are the new assets, of which the first is the manifest."""
    graph_def = model.meta_graph.graph_def
    reachable = _reachable_functions(model.meta_graph)
    assets, emitter = register_assets(model, files), Emitter()
    for index, unit in enumerate(units):
        for name, endpoint in unit.endpoints.items():
            _replace_function(model, unit, name, endpoint, assets, emitter)
        if not unit.endpoints:
            _replace_top_level(model, unit, f"tftrt_dyn/{index}/", assets, emitter)
    graph_def.library.function.extend(emitter.library.function)
    _list_converted_functions(model.meta_graph.object_graph_def, set(library_of(emitter)))
    # Python traces every function in the library at load time, needed or not.
    replaced = reachable - _reachable_functions(model.meta_graph)
    for index in reversed(range(len(graph_def.library.function))):
        if graph_def.library.function[index].signature.name in replaced:
            del graph_def.library.function[index]


def _replace_function(
    model: SavedModel, unit: Unit, name: str, endpoint: Endpoint, assets: RegisteredAssets, emitter: Emitter
) -> None:
    old, objects = model.library[name], model.meta_graph.object_graph_def
    if name not in objects.concrete_functions:
        return  # A unit with other captures has taken it.
    saved = objects.concrete_functions[name]
    explicit = len(endpoint.inputs) - len(saved.bound_inputs)
    graph = unit.graph.copy()
    if any(graph.inputs[at] in unit.frozen for at in endpoint.inputs[:explicit]):
        return  # The signature passes a constant where callers of this function may pass anything.
    kept = [index for index, at in enumerate(endpoint.inputs) if graph.inputs[at] not in unit.frozen]
    graph.inputs = [*(graph.inputs[endpoint.inputs[index]] for index in kept), MANIFEST.node]
    graph.outputs = [graph.outputs[at] for at in endpoint.outputs]
    graph.outputs = anchored_outputs(graph) if graph.effects else graph.outputs
    graph.prune()

    new = emitter.function(graph, [*(old.signature.input_arg[index].name for index in kept), MANIFEST.node])
    for position, index in enumerate(kept):
        new.signature.input_arg[position].CopyFrom(old.signature.input_arg[index])
        if index in old.arg_attr:
            new.arg_attr[position].CopyFrom(old.arg_attr[index])
    emitter.library.function.append(new)

    bound = [*(saved.bound_inputs[index - explicit] for index in kept if index >= explicit), assets.manifest_object]
    saved.bound_inputs[:] = bound
    objects.concrete_functions[new.signature.name].CopyFrom(saved)
    if name not in _captured_functions(objects):
        del objects.concrete_functions[name]
    for node in objects.nodes:
        if node.bare_concrete_function.concrete_function_name == name:
            node.bare_concrete_function.concrete_function_name = new.signature.name
            node.bare_concrete_function.function_spec.ClearField("jit_compile")
        elif name in (names := node.function.concrete_functions):
            names[list(names).index(name)] = new.signature.name
            node.function.function_spec.ClearField("jit_compile")

    for call in model.nodes.values():
        if call.op in ops.CALLS and callee(call, model.library) is old:
            controls = [tensor for tensor in call.input if tensor[0] == "^"]
            call.input[:] = [*(call.input[index] for index in kept), str(assets.manifest_tensor), *controls]
            call.attr["f"].CopyFrom(ops.function_attr(new.signature.name))
            call.attr["Tin"].CopyFrom(ops.encode_attr([tf.as_dtype(arg.type) for arg in new.signature.input_arg]))
            for stale in ("_XlaMustCompile", "_read_only_resource_inputs"):
                call.attr.pop(stale, None)


def _list_converted_functions(objects: Any, names: set[str]) -> None:
    converted = [
        {"node_id": index, "local_name": str(index)}
        for index, node in enumerate(objects.nodes)
        if names & {node.bare_concrete_function.concrete_function_name, *node.function.concrete_functions}
    ]
    if converted:
        plain = {"identifier": "_generic_user_object", "version": {"producer": 1, "min_consumer": 1}}
        objects.nodes.add(registered_name=CONVERTED_FUNCTIONS, user_object=plain, dependencies=converted)


def _replace_top_level(model: SavedModel, unit: Unit, prefix: str, assets: RegisteredAssets, emitter: Emitter) -> None:
    """Add the converted nodes beside the original ones, which training and other tensors' readers may need."""
    graph, graph_def = unit.graph, model.meta_graph.graph_def
    results = anchored_outputs(graph)
    added = list(emitter.top_level(graph, prefix, unit.sources | {MANIFEST.node: assets.manifest_tensor}))
    by_name = {node.name: node for node in added}
    others = [each for key, each in model.signatures.items() if key not in unit.signatures]
    shared = _tensor_nodes(info for each in others for info in each.outputs.values())
    shared |= _tensor_nodes(info for each in model.signatures.values() for info in each.inputs.values())
    shared |= {ref.node for ref in unit.sources.values()}
    fetched = {
        at: model.signatures[key].outputs[name]
        for key, each in unit.signatures.items()
        for name, at in each.outputs.items()
    }
    ports = Counter(Ref.parse(info.name).node for info in fetched.values())
    for at, info in fetched.items():
        ref, result = Ref.parse(info.name), by_name[prefix + results[at].node]
        original = model.nodes[ref.node]
        single = original.op not in model.library and ports[ref.node] == 1 and _output_count(original) == 1
        if single and ref.node not in shared:  # The converted tensor takes over the name that clients fetch.
            _rename(graph_def, original, f"{prefix}original/{ref.node}")
            result.name = ref.node
    graph_def.node.extend(added)
    for key, signature in unit.signatures.items():
        for name, at in signature.outputs.items():
            model.signatures[key].outputs[name].name = str(Ref(by_name[prefix + results[at].node].name))


def _tensor_nodes(infos: Iterable[Any]) -> set[str]:
    return {Ref.parse(info.name).node for info in infos}


def _output_count(node: Any) -> int:
    return len(ops.output_ports(node.op, ops.default_attrs(node.op) | {**node.attr}))


def _rename(graph_def: Any, renamed: Any, name: str) -> None:
    tensors = {renamed.name: name, f"{renamed.name}:0": name, f"^{renamed.name}": f"^{name}"}
    for node in graph_def.node:
        node.input[:] = [tensors.get(tensor, tensor) for tensor in node.input]
    renamed.name = name


def _captured_functions(objects: Any) -> set[str]:
    """Custom gradients look inside these, so they must stay."""
    return {node.captured_tensor.concrete_function for node in objects.nodes if node.HasField("captured_tensor")}


def _reachable_functions(meta_graph: Any) -> set[str]:
    library = library_of(meta_graph.graph_def)

    def called(nodes: Iterable[Any]) -> set[str]:
        return {name for node in nodes for name in (node.op, *ops.called_functions(node.attr)) if name in library}

    pending = called(meta_graph.graph_def.node) | set(meta_graph.object_graph_def.concrete_functions)
    pending |= _captured_functions(meta_graph.object_graph_def)
    gradients = meta_graph.graph_def.library
    pending |= {each.gradient_func for each in (*gradients.gradient, *gradients.registered_gradients)}
    pending |= {each.function_name for each in gradients.gradient}
    reached: set[str] = set()
    while pending:
        reached.add(name := pending.pop())
        pending |= called(library[name].node_def) - reached
    return reached
