"""The distinct computations behind a model's signatures, each as one simplified graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tensorflow as tf

from tftrt_dyn.errors import ConversionError
from tftrt_dyn.graph import ops
from tftrt_dyn.graph.ir import Graph, Ref, Spec, placeholder
from tftrt_dyn.graph.parse import add_node, argument_specs, callee, parse_function
from tftrt_dyn.graph.saved_model import VARIABLE_OPS, SavedModel
from tftrt_dyn.graph.simplify import simplify
from tftrt_dyn.graph.tf1_flow import resolve_tf1_flow
from tftrt_dyn.graph.writes import WriteAnalysis


class Signature(NamedTuple):
    inputs: dict[str, str]  # A key to its Placeholder, in the order of the traced function's arguments.
    outputs: dict[str, int]  # A key to its place among the graph's outputs.


class Endpoint(NamedTuple):
    """A TF2 function that computes a unit: the unit's input for each argument, and its output for each result."""

    inputs: list[int]
    outputs: list[int]


@dataclass(eq=False)
class Unit:
    graph: Graph
    # The top-level tensor behind each input: a signature's feed, or a variable, table, asset or constant.
    sources: dict[str, Ref]
    signatures: dict[str, Signature] = field(default_factory=dict)
    endpoints: dict[str, Endpoint] = field(default_factory=dict)  # Empty for TF1.
    frozen: list[str] = field(default_factory=list)  # Inputs that became constants.

    @property
    def captures(self) -> dict[str, Ref]:
        fed = {name for signature in self.signatures.values() for name in signature.inputs.values()}
        return {name: ref for name, ref in self.sources.items() if name not in fed and name not in self.frozen}


def read_units(model: SavedModel, keys: Sequence[str]) -> list[Unit]:
    units: dict[object, Unit] = {}
    writes = WriteAnalysis(model.library)
    objects = model.meta_graph.object_graph_def
    for key in keys:
        signature = model.signatures[key]
        if not all(info.name for info in (*signature.inputs.values(), *signature.outputs.values())):
            raise ConversionError(
                f"The signature {key!r} has a sparse or ragged tensor. Export it with dense tensors, "
                "or name the others in `signatures=`."
            )
        feeds = {name: Ref.parse(info.name) for name, info in sorted(signature.inputs.items())}
        fetches = {name: Ref.parse(info.name) for name, info in sorted(signature.outputs.items())}
        calls = [model.nodes[name] for name in {ref.node for ref in fetches.values()}]
        function = callee(calls[0], model.library) if len(calls) == 1 else None
        if function is not None and function.signature.name in objects.concrete_functions:
            _add_tf2(units, model, key, calls[0], feeds, fetches)
        else:
            _add_tf1(units, model, key, feeds, fetches)

    written_objects = writes.written_objects(objects)
    everything = [Ref.parse(info.name) for each in model.signatures.values() for info in each.outputs.values()]
    live = list(_upstream(model, [ref for ref in everything if ref.node], ()))
    is_written = writes.among(live)
    assigned = {Ref.parse(name).node for node in live if _takes_refs(node, model) for name in node.input}
    assets = _asset_nodes(model)

    def is_constant(unit: Unit, name: str) -> bool:
        source = model.nodes[unit.sources[name].node]
        if source.op not in VARIABLE_OPS:
            return source.op == "Const" and source.name not in assets
        if source.op != "VarHandleOp":
            return source.name not in assigned
        return not is_written(source.name) and not _bound_objects(unit, name, objects) & written_objects

    constants = {unit: [name for name in unit.captures if is_constant(unit, name)] for unit in units.values()}
    values = model.read_constants([unit.sources[name].node for unit, names in constants.items() for name in names])
    for unit, names in constants.items():
        unit.frozen = [name for name in names if unit.sources[name].node in values]
        resolve_tf1_flow(unit.graph)
        unit.graph = simplify(unit.graph, {name: values[unit.sources[name].node] for name in unit.frozen})
    return list(units.values())


def _asset_nodes(model: SavedModel) -> set[str]:
    return {Ref.parse(asset.tensor_info.name).node for asset in model.assets}


def _takes_refs(node: Any, model: SavedModel) -> bool:
    return node.op not in model.library and ops.takes_refs(node.op)


def _bound_objects(unit: Unit, name: str, objects: Any) -> set[int]:
    index = unit.graph.inputs.index(name)
    return {
        bound
        for function, endpoint in unit.endpoints.items()
        for at, bound in zip(
            endpoint.inputs[::-1], objects.concrete_functions[function].bound_inputs[::-1], strict=False
        )
        if at == index
    }


def _add_tf2(
    units: dict[object, Unit], model: SavedModel, key: str, call: Any, feeds: dict[str, Ref], fetches: dict[str, Ref]
) -> None:
    """Signatures are thin wrappers. Converting the function inside them also serves `model.serve` and its like."""
    saved = model.meta_graph.object_graph_def.concrete_functions
    outer: Any = callee(call, model.library)
    root = outer
    endpoints: dict[str, Endpoint] = {}
    while True:
        arguments, results = root.signature.input_arg, root.signature.output_arg
        if root.signature.name in saved:
            endpoints[root.signature.name] = Endpoint(list(range(len(arguments))), list(range(len(results))))
        if (step := _wrapped(root, model)) is None:
            break
        root, inner = step
        endpoints = {
            name: Endpoint([inner.inputs[at] for at in each.inputs], [inner.outputs[at] for at in each.outputs])
            for name, each in endpoints.items()
        }
    entry = endpoints[outer.signature.name]
    sources = dict(sorted(zip(entry.inputs, map(Ref.parse, call.input), strict=False)))
    identity = (root.signature.name, *(None if ref in feeds.values() else ref for ref in sources.values()))
    if identity not in units:
        graph = parse_function(root, model.library)
        units[identity] = Unit(graph, {graph.inputs[index]: ref for index, ref in sources.items()})
    unit = units[identity]
    unit.endpoints |= endpoints
    inputs = {name: unit.graph.inputs[at] for at, source in sources.items() for name in feeds if feeds[name] == source}
    unit.signatures[key] = Signature(inputs, {name: entry.outputs[ref.port] for name, ref in fetches.items()})


def _wrapped(function: Any, model: SavedModel) -> tuple[Any, Endpoint] | None:
    """The function that this one only passes its arguments to, and its results from."""
    working = [node for node in function.node_def if node.op not in ("Identity", "NoOp")]
    inner = callee(working[0], model.library) if len(working) == 1 else None
    if inner is None:
        return None
    forwards = {node.name: node.input[0] for node in function.node_def if node.op == "Identity"}

    def origin(tensor: str) -> str:
        return origin(forwards[name]) if (name := tensor.partition(":")[0]) in forwards else tensor

    passed = [origin(tensor) for tensor in working[0].input if tensor[0] != "^"]
    names = [arg.name for arg in function.signature.input_arg]
    returned = [origin(function.ret[arg.name]) for arg in function.signature.output_arg]
    results = [f"{working[0].name}:output:{port}" for port in range(len(inner.signature.output_arg))]
    if sorted(passed) != sorted(names) or set(returned) != set(results):
        return None
    endpoint = Endpoint([passed.index(name) for name in names], [results.index(tensor) for tensor in returned])
    inner_specs = argument_specs(inner)
    pairs = zip(argument_specs(function), endpoint.inputs, strict=True)
    return (
        (inner, endpoint) if all(spec.dtype == tf.resource or spec == inner_specs[at] for spec, at in pairs) else None
    )


def _add_tf1(
    units: dict[object, Unit], model: SavedModel, key: str, feeds: dict[str, Ref], fetches: dict[str, Ref]
) -> None:
    identity = (frozenset(feeds.values()), tuple(sorted(set(fetches.values()))))
    if identity not in units:
        infos = model.signatures[key].inputs
        specs = {
            ref: Spec(tf.as_dtype(infos[name].dtype).base_dtype, ops.decode_shape(infos[name].tensor_shape))
            for name, ref in feeds.items()
        }
        units[identity] = _top_level_unit(model, specs, identity[1])
    unit = units[identity]
    order = {name: index for index, name in enumerate(model.nodes)}
    placeholders = {ref: name for name, ref in unit.sources.items()}
    inputs = {name: placeholders[feeds[name]] for name in sorted(feeds, key=lambda name: order[feeds[name].node])}
    unit.signatures[key] = Signature(inputs, {name: identity[1].index(ref) for name, ref in fetches.items()})


def _top_level_unit(model: SavedModel, feeds: dict[Ref, Spec], fetches: Sequence[Ref]) -> Unit:
    graph = Graph()
    fed = {ref: graph.add(placeholder(f"{ref.node}/fed{ref.port}", spec)) for ref, spec in feeds.items()}
    sources = {inside.node: ref for ref, inside in fed.items()}
    assets = _asset_nodes(model)
    for node_def in _upstream(model, fetches, feeds):
        refs = [Ref.parse(tensor) for tensor in node_def.input if tensor[0] != "^"]
        controls = [fed.get(Ref(tensor[1:]), Ref(tensor[1:])).node for tensor in node_def.input if tensor[0] == "^"]
        add_node(graph, node_def, model.library, node_def.name, [fed.get(ref, ref) for ref in refs], controls)
        node = graph.nodes[node_def.name]
        is_source = not node_def.input and len(node.outputs) == 1 and (node.has_effects or node.op == "Placeholder")
        if is_source or node.name in assets:  # These keep their identity, so the converted graph shares them.
            sources[graph.add(placeholder(node.name, node.outputs[0])).node] = Ref(node.name)
    graph.inputs, graph.outputs = list(sources), [fed.get(ref, ref) for ref in fetches]
    graph.prune()
    return Unit(graph, sources)


def _upstream(model: SavedModel, fetches: Iterable[Ref], feeds: Iterable[Ref]) -> Iterator[Any]:
    """The top-level nodes that computing `fetches` from `feeds` runs."""
    stop = set(feeds)
    pending, seen = [ref for ref in fetches if ref not in stop], set()
    while pending:
        if (name := pending.pop().node) not in seen:
            seen.add(name)
            yield model.nodes[name]
            pending += [ref for tensor in model.nodes[name].input if (ref := Ref.parse(tensor.lstrip("^"))) not in stop]
