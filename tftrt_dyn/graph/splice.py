"""Put engine ops in the place of segments, each with the segment's own ops as the way out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import tensorflow as tf

from tftrt_dyn.engine.manifest import EngineEntry
from tftrt_dyn.graph import ops
from tftrt_dyn.graph.ir import Graph, Ref, Spec, make_node, placeholder
from tftrt_dyn.graph.segment import Segment
from tftrt_dyn.graph.way_out import MANIFEST, call, merged, preferring_gpu, switched
from tftrt_dyn.graph.weights import WeightFile, is_weight
from tftrt_dyn.runtime.op import ENGINE_OP, WEIGHTS_OP

MANIFEST_SPEC = Spec(tf.string, ())


def splice_engines(graph: Graph, engines: Sequence[tuple[Segment, EngineEntry]]) -> None:
    """Edit `graph`, and the bodies in it that hold a segment."""
    for parent in {segment.parent for segment, _ in engines}:
        moved: dict[Ref, Ref] = {}
        owners: dict[str, str] = {}
        for segment, entry in engines:
            if segment.parent is parent:
                results = _splice(segment, entry, follows_input=parent is graph and _is_whole(segment))
                moved |= zip(segment.graph.outputs, results, strict=True)
                owners |= {node.name: results[0].node for node in segment.members}
        parent.redirect(moved)
        for node in parent:
            node.controls = list(dict.fromkeys(owners.get(name, name) for name in node.controls))
        parent.effects = list(dict.fromkeys(owners.get(name, name) for name in parent.effects))
        read = {ref.node for node in parent if node.name not in owners for ref in node.inputs}
        read |= {ref.node for ref in parent.outputs}
        unread = {node.name for node in parent if node.value is not None and node.name not in read}
        parent.nodes = {name: node for name, node in parent.nodes.items() if name not in owners and name not in unread}


def _is_whole(segment: Segment) -> bool:
    return sum(node.is_computing for node in segment.parent) == len(segment.members)


def _splice(segment: Segment, entry: EngineEntry, follows_input: bool) -> list[Ref]:
    parent, graph, name = segment.parent, segment.graph, f"tftrt_dyn/{entry.name}"
    specs = [graph.spec(ref) for ref in graph.outputs]
    on_host = [segment.inputs[index] for index in entry.shape_inputs]
    data = [ref for ref in segment.inputs if ref not in on_host]
    engine = make_node(
        name,
        ENGINE_OP,
        [MANIFEST, *data, *on_host],
        [Spec(tf.bool, ()), *(Spec(spec.dtype) for spec in specs)],
        engine=entry.name,
        checksum=entry.checksum,
        shape_positions=entry.shape_inputs,
        Tin=[parent.spec(ref).dtype for ref in data],
        Tshape=[parent.spec(ref).dtype for ref in on_host],
        Tout=[spec.dtype for spec in specs],
    )
    members = {node.name for node in segment.members}
    engine.controls = list(dict.fromkeys(c for node in segment.members for c in node.controls if c not in members))
    inputs = switched(name + "/input", Ref(name), segment.inputs, graph.input_specs)
    answers = switched(name + "/answer", Ref(name), engine.refs[1:], engine.outputs[1:])
    body = preferring_gpu(graph) if follows_input else graph
    own_ops = call(name + "/tensorflow", body, [Ref(node.name, 0) for node in inputs])
    merges = merged(name + "/result", [Ref(node.name, 1) for node in answers], own_ops)
    for node in (engine, *inputs, *answers, own_ops, *merges):
        parent.add(node)
        if follows_input:
            # Host inputs then reach the host kernel, whose pinned copies are faster than TensorFlow's.
            anchor = max(data or on_host, key=lambda ref: len(parent.spec(ref).shape or ()))
            node.attrs["_class"] = ops.encode_attr([anchor.node])
    return [Ref(merge.name) for merge in merges]


def load_weights_from(file: WeightFile, graph: Graph) -> None:
    """Replace each graph's large constants with one op that reads them from `file`."""
    weights = [node for node in graph if is_weight(node)]
    for node in graph:
        for body in node.bodies:
            load_weights_from(file, body)
    if weights:
        specs = [node.outputs[0] for node in weights]
        loader = make_node(
            weights[0].name + "/weights",
            WEIGHTS_OP,
            [MANIFEST],
            specs,
            file=file.asset.file,
            checksum=file.asset.sha256,
            offsets=[file.offset(node) for node in weights],
            ranks=[len(spec.shape or ()) for spec in specs],
            sizes=[size for spec in specs for size in spec.shape or ()],
            T=[spec.dtype for spec in specs],
        )
        graph.redirect({Ref(node.name): ref for node, ref in zip(weights, loader.refs, strict=True)})
        kept = {name: node for name, node in graph.nodes.items() if not is_weight(node)}
        graph.nodes = {loader.name: replace(loader, device=weights[0].device)} | kept
        for node in graph:
            node.controls = [name if name in graph.nodes else loader.name for name in node.controls]


def pass_manifest(graph: Graph) -> None:
    """Make MANIFEST the last input of `graph`, and of the bodies that need it."""
    for node in graph:
        if any(MANIFEST in inner.inputs for body in node.bodies for inner in body.all_nodes()):
            node.inputs.append(MANIFEST)
            for body in node.bodies:
                pass_manifest(body)
            if node.op in ops.LOOPS:
                node.outputs.append(MANIFEST_SPEC)
                node.bodies[1].outputs.append(MANIFEST)
    graph.nodes = {MANIFEST.node: placeholder(MANIFEST.node, MANIFEST_SPEC)} | graph.nodes
    graph.inputs.append(MANIFEST.node)
    graph.prune()
