"""Fill in a signature's report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from tftrt_dyn.engine.built import BuiltEngine
from tftrt_dyn.engine.partition import Partition
from tftrt_dyn.engine.ranges import Corners
from tftrt_dyn.graph.ir import Graph, Ref, Spec
from tftrt_dyn.graph.units import Signature
from tftrt_dyn.network.registry import Precision, converters
from tftrt_dyn.options import Range, ShapeRange, ValueRange
from tftrt_dyn.report import EngineReport, NativeOp, SignatureReport, TensorReport


def describe(
    graph: Graph, signature: Signature, partition: Partition, engines: Sequence[BuiltEngine]
) -> SignatureReport:
    keys = {name: key for key, name in signature.inputs.items()}
    owners = keys | {node.name: engine.entry.name for engine in engines for node in engine.segment.members}
    constants = {node.name for node in graph.all_nodes() if node.value is not None}

    def sources(refs: Iterable[Ref]) -> list[str]:
        return list(dict.fromkeys(owners.get(ref.node, ref.node) for ref in refs if ref.node not in constants))

    native = [
        NativeOp(node.name, node.op, partition.native[node.name], sources(node.inputs))
        for node in graph.all_nodes()
        if node.is_computing and node.name in partition.native
    ]
    reports = [_engine(engine, partition, keys, sources(engine.segment.inputs)) for engine in engines]
    outputs = {key: _tensor(partition.spec(graph.outputs[at])) for key, at in signature.outputs.items()}
    return SignatureReport(reports, native, [_ranges(corners, keys) for corners in partition.corners], outputs)


def _tensor(spec: Spec) -> TensorReport:
    return TensorReport(spec.dtype.name, None if spec.shape is None else list(spec.shape))


def _ranges(corners: Corners, keys: Mapping[str, str]) -> dict[str, Range]:
    shapes = {keys[name]: ShapeRange(*(point.shapes[name] for point in corners)) for name in corners.opt.shapes}
    return shapes | {keys[name]: ValueRange(*(point.values[name] for point in corners)) for name in corners.opt.values}


def _engine(engine: BuiltEngine, partition: Partition, keys: Mapping[str, str], inputs: list[str]) -> EngineReport:
    graph, plans = engine.segment.graph, engine.entry.plans
    names = [keys.get(ref.node, str(ref)) for ref in engine.segment.inputs]
    ranges: list[dict[str, Range]] = [
        {**dict(zip(names, profile.shapes, strict=True))}
        | {names[at]: values for at, values in zip(plan.shape_inputs, profile.values, strict=True)}
        for plan in plans
        if not plan.recipe.optimistic
        for profile in plan.profiles
    ]
    precisions: dict[str, list[str]] = {}
    recipe = plans[0].recipe
    for node in engine.assemblies[0].graph.all_nodes():
        if node.op in converters() and converters()[node.op].precision is Precision.HEAVY:
            dtype = "int8" if node.name in recipe.int8 else recipe.reduced.get(node.name, node.outputs[0].dtype.name)
            precisions.setdefault(dtype, []).append(node.name)
    return EngineReport(
        engine.entry.name,
        dict(Counter(node.op for node in graph.all_nodes() if node.is_computing).most_common()),
        ranges,
        [_tensor(partition.spec(ref)) for ref in graph.outputs],
        inputs,
        sum(map(len, [*engine.plans, *(contents for _, contents in engine.bucketed.values())])),
        engine.error,
        engine.verified_on,
        precisions,
        engine.notes,
    )
