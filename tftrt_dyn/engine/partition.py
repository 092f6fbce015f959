"""Decide which nodes go into which engine, and with what input shapes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tftrt_dyn.engine.assemble import Assembly
from tftrt_dyn.engine.manifest import Recipe
from tftrt_dyn.engine.ranges import Corners, Inputs, Point, RangeFinder
from tftrt_dyn.engine.reduce import is_heavy
from tftrt_dyn.engine.survey import Fact, Survey, common_spec
from tftrt_dyn.errors import NodeRefused
from tftrt_dyn.graph import bodies
from tftrt_dyn.graph.ir import Graph, Ref, Spec
from tftrt_dyn.graph.segment import Segment, find_segments
from tftrt_dyn.options import Options

_SHAPE_READERS = ("Shape", "ShapeN", "Size", "Rank")


@dataclass
class Variant:
    """What becomes one plan: a segment's input shapes as the network declares them, and their ranges."""

    recipe: Recipe
    corners: list[Corners]


class Partition:
    def __init__(self, graph: Graph, inputs: Inputs, options: Options) -> None:
        self._graph, self._options = graph, options
        self._specs = {name: inputs.spec(graph, name) for name in graph.inputs}
        self._excluded: dict[str, str] = {}
        self._mode = "dynamic_shape"
        self._layouts: list[tuple[dict[str, Spec], list[Corners]]] = [(self._specs, [])]
        self._settle()

        finder = RangeFinder(graph, inputs, self.native, self._size_inputs(), options)
        self.corners = finder.corners()
        self._layouts = [(self._specs, self.corners)]
        if options.mode != "dynamic_shape":
            self._mode, self._excluded = options.mode, {}
            asked = [point for corners in self.corners for point in (corners if inputs.ranges else [corners.opt])]
            points = finder.sample_points() or asked
            if options.mode == "implicit_batch":
                points = finder.sample_points() or [corners.opt for corners in self.corners]
            layouts = {str(specs := self._fixed(point)): (specs, self._around(point)) for point in points}
            self._layouts = list(layouts.values())
        self._settle()

    def exclude(self, nodes: Iterable[str], reason: str) -> None:
        self._excluded |= dict.fromkeys(nodes, reason)
        self._settle()

    def spec(self, ref: Ref) -> Spec:
        """A tensor's type, with every dim that the model or the converters know."""
        return common_spec([survey.facts[ref].spec for survey in self._surveys])

    def variants(self, segment: Segment) -> list[Variant]:
        found: dict[str, Variant] = {}
        tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
        for survey, (_, corners) in zip(self._surveys, self._layouts, strict=True):
            shapes = [list(survey.facts[ref].spec.shape or ()) for ref in segment.inputs]
            found.setdefault(str(shapes), Variant(Recipe(shapes, self._mode == "implicit_batch", tf32), corners))
        return list(found.values())

    def _settle(self) -> None:
        """Cut segments, and leave out nodes until each segment converts on its own."""
        causes: dict[str, str] = {}  # Leaving out a node can give its neighbours a second, less telling reason.
        while True:
            self.native = dict(self._excluded)
            self._surveys = []
            for specs, _ in self._layouts:
                self._surveys.append(
                    Survey(self._graph, [Fact(spec) for spec in specs.values()], self.native, self._mode)
                )
                self.native = self._surveys[-1].native
            causes = self.native | causes
            if any(survey.native != self.native for survey in self._surveys):
                self._excluded = self.native
                continue
            self.segments: list[Segment] = []
            self._assemblies: list[Assembly] = []
            refusals: dict[str, str] = {}
            for segment in find_segments(self._graph, self.native, is_heavy):
                try:
                    assemblies = [Assembly(segment.graph, each.recipe, fused=False) for each in self.variants(segment)]
                except NodeRefused as refusal:
                    refusals[refusal.node] = refusal.reason
                    continue
                if reason := self._not_worth_it(segment):
                    self.native = dict.fromkeys((node.name for node in segment.members), reason) | self.native
                else:
                    self.segments.append(segment)
                    self._assemblies.append(assemblies[0])
            if not refusals:
                self._excluded = {name: causes[name] for name in self._surveys[-1].native}
                self.native |= self._excluded
                return
            self._excluded |= refusals

    def _not_worth_it(self, segment: Segment) -> str | None:
        least = self._options.min_segment_size
        if not segment.graph.outputs or not segment.inputs:
            return "its segment computes no tensor from the model's inputs"
        if segment.size < least:
            return f"its segment has {segment.size} of the {least} nodes that min_segment_size asks for"
        specs = (self._surveys[0].facts[ref].spec for ref in segment.graph.outputs)
        sizes_only = all(spec.dtype.is_integer and spec.is_static and np.prod(spec.shape) <= 8 for spec in specs)  # type: ignore[arg-type]
        reads_data = any(
            node.op not in _SHAPE_READERS and _has_float_data(segment, node.inputs) for node in segment.graph
        )
        if least > 1 and sizes_only and not reads_data:
            return "its segment only does shape arithmetic, which costs less than an engine call"
        return None

    def _size_inputs(self) -> Iterator[str]:
        """The model's integer inputs whose values reach a shape inside some engine."""
        sources: dict[str, list[Ref]] = {}
        for node in self._graph.all_nodes():
            if node.op not in _SHAPE_READERS:
                sources.setdefault(node.name, []).extend(node.inputs)
            for body in node.bodies:
                sources |= {
                    name: [ref] for name, ref in zip(body.inputs, bodies.arguments(node, node.inputs), strict=True)
                }
        pairs = zip(self.segments, self._assemblies, strict=True)
        pending = [segment.inputs[index].node for segment, assembly in pairs for index in assembly.shape_inputs]
        reached = set(pending)
        while pending:
            fresh = {ref.node for ref in sources.get(pending.pop(), ())} - reached
            reached |= fresh
            pending += fresh
        for name, spec in self._specs.items():
            if name in reached and spec.dtype in (tf.int32, tf.int64) and spec.is_static and np.prod(spec.shape) <= 16:  # type: ignore[arg-type]
                yield name

    def _fixed(self, point: Point) -> dict[str, Spec]:
        """The input specs with the sizes of `point`, but for the batch in implicit_batch mode."""
        fixed = dict(self._specs)
        for name, shape in point.shapes.items():
            free = int(self._mode == "implicit_batch")
            fixed[name] = Spec(fixed[name].dtype, (*(fixed[name].shape or ())[:free], *shape[free:]))
        return fixed

    def _around(self, point: Point) -> list[Corners]:
        """The ranges that remain once sizes are fixed. A profile takes from them only the dims left unknown."""
        covering = [
            corners
            for corners in self.corners
            if all(np.all(np.less_equal(shape, corners.max.shapes[name])) for name, shape in point.shapes.items())
        ]
        return (covering or self.corners)[:1]


def _has_float_data(segment: Segment, refs: list[Ref]) -> bool:
    return any(ref.node in segment.graph.inputs and segment.graph.spec(ref).dtype.is_floating for ref in refs)
