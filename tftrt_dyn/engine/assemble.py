"""A segment's graph to a complete TensorRT network, with its inputs and outputs."""

from __future__ import annotations

import functools
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from tftrt_dyn.engine.decisions import decision_inputs
from tftrt_dyn.engine.manifest import GUARD_NAME, Recipe, input_name, output_name
from tftrt_dyn.errors import NodeRefused, Unsupported
from tftrt_dyn.graph.fusions import fuse
from tftrt_dyn.graph.ir import Graph, Ref, Spec
from tftrt_dyn.network import Network, Value, dims, float32
from tftrt_dyn.network.dataflow import kind_of
from tftrt_dyn.network.lowering import numpy_dtype


def prepared(graph: Graph, recipe: Recipe, fused: bool = True) -> Graph:
    """The graph that the converters get: a copy with the recipe's input shapes, and with its patterns fused."""
    graph = graph.copy()
    for name, shape in zip(graph.inputs, recipe.shapes, strict=True):
        graph.nodes[name].outputs = [Spec(graph.spec(Ref(name)).dtype, tuple(shape))]
    return fuse(graph) if fused else graph


class Assembly:
    """Raises `NodeRefused`, naming a node of `graph`, if the segment cannot be a network."""

    def __init__(self, graph: Graph, recipe: Recipe, fused: bool = True, bucketed: bool = False) -> None:
        self.recipe = recipe
        self.net = Network(recipe, bucketed)
        graph = self.graph = prepared(graph, recipe, fused)
        arguments = [self._add_input(graph, index) for index in range(len(graph.inputs))]
        watched = list(decision_inputs(graph)) if recipe.finite else []
        results = self.net.lower_graph(replace(graph, outputs=[*graph.outputs, *watched]), arguments)
        self.outputs: list[Value] = results[: len(graph.outputs)]
        if recipe.finite:
            self._require_finite(results)
        for index, (ref, value) in enumerate(zip(graph.outputs, self.outputs, strict=True)):
            try:
                dtype = numpy_dtype(graph.spec(ref))
                if value.is_symbolic and any(map(dims.uses_batch, value.as_dims())):
                    raise Unsupported("its result holds the batch size, which implicit_batch mode does not allow")
                self._mark_output(value, dtype, output_name(index))
            except Unsupported as refusal:
                raise NodeRefused(ref.node, f"its result would leave the engine, but {refusal}") from None
        if self.net.guards:
            self._mark_output(functools.reduce(operator.and_, self.net.guards), np.dtype(bool), GUARD_NAME)

    @property
    def definition(self) -> Any:
        return self.net.definition

    @property
    def shape_inputs(self) -> list[int]:
        return [index for index, tensor in enumerate(self.net.input_tensors) if tensor.is_shape_tensor]

    @property
    def has_control_flow(self) -> bool:
        layers = map(self.definition.get_layer, range(self.definition.num_layers))
        return any(kind_of(layer) in ("TRIP_LIMIT", "CONDITION") for layer in layers)

    @property
    def has_sizes_from_data(self) -> bool:
        return self.net.has_sizes_from({tensor.name for tensor in self.net.input_tensors if not tensor.is_shape_tensor})

    def _require_finite(self, results: list[Any]) -> None:
        """An input far beyond the samples can overflow float16. A sum is finite only if all its terms are."""
        floats = [x for x in results if isinstance(x, Value) and x.dtype == float32 and x.array is None]
        if floats:
            self.net.require(abs(functools.reduce(operator.add, map(self._total, floats))) < np.inf, "finite results")

    def _total(self, x: Value) -> Value:
        x = self.net.as_stored(x)[0]
        # TensorRT would fuse a reduction to one number with all that computes `x`, and run that on one core of the GPU.
        rows = self.net.matmul(x, self.net.full([x.shape[-1], 1], 1, float32)) if x.rank > 2 else x
        return self.net.reduce("SUM", rows, range(x.rank))

    def _add_input(self, graph: Graph, index: int) -> Value:
        ref = Ref(graph.inputs[index])
        try:
            value = self.net.entering(graph.spec(ref))
        except Unsupported as refusal:
            raise NodeRefused(
                graph.consumers()[ref][0].name, f"its input would enter the engine, but {refusal}"
            ) from None
        tensor = self.net.add_input(input_name(index), value)
        if dims.uses_batch(value.shape[0] if value.rank else 0):
            tensor.set_dimension_name(0, "batch")
        return self.net.cast(value, value.dtype)

    def _mark_output(self, value: Value, dtype: np.dtype, name: str) -> None:
        # A layer of its own, as one tensor cannot be two outputs, or an input and an output.
        tensor = self.definition.add_cast(self.net.tensor(value), self.net.backend.dtype(dtype)).get_output(0)
        tensor.name = name
        self.definition.mark_output(tensor)
