"""Evaluate a real TensorRT network definition with numpy, layer by layer. It never sees the TensorFlow graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tftrt_dyn.engine.backend import NUMPY_DTYPES
from tftrt_dyn.network import Network, dtypes
from tftrt_dyn.network.dataflow import inputs_of, kind_of, outputs_of
from tftrt_dyn.testing.layers import LAYERS
from tftrt_dyn.testing.program import BOUNDARIES, Layer, Program, Wiring

__all__ = ["Reference", "inputs_of"]


class Reference:
    """Raises ValueError for inputs that TensorRT would reject."""

    def __init__(self, net: Network) -> None:
        self._net = net
        definition = net.definition
        self._outputs = [definition.get_output(index).name for index in range(definition.num_outputs)]
        layers = []
        for index in range(definition.num_layers):
            layer = definition.get_layer(index)
            kind = kind_of(layer)
            if kind in LAYERS or kind in BOUNDARIES:
                layer.__class__ = getattr(net.trt, BOUNDARIES.get(kind) or LAYERS[kind].interface)
            outputs = outputs_of(layer)
            layers.append(Layer(layer, kind, inputs_of(layer), outputs))
        inputs = {tensor.name for tensor in net.input_tensors}
        self._program = Program(Wiring(layers, self._evaluate), inputs, self._outputs)
        self.layers = [layer.trt for layer in self._program.layers]

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return dict(zip(self._outputs, self._program.run(inputs), strict=True))

    def _evaluate(self, layer: Any, inputs: list[np.ndarray | None]) -> dict[str, np.ndarray]:
        with np.errstate(all="ignore"):
            if kind_of(layer) == "CONSTANT":
                results: Any = self._net.weights[layer.name]
            else:
                if layer.name in self._net.weights:  # A kernel that was given as weights.
                    inputs = [inputs[0], self._net.weights[layer.name]]
                # Layers compute in float32 and round their results, as TensorRT's kernels do.
                wide = [x.astype(np.float32) if x is not None and x.dtype in dtypes.FLOATS[1:] else x for x in inputs]
                results = LAYERS[kind_of(layer)].evaluate(layer, *wide)
            outputs = {}
            for port, result in enumerate(results if isinstance(results, tuple) else (results,)):
                tensor = layer.get_output(port)
                outputs[tensor.name] = np.asarray(result).astype(NUMPY_DTYPES[tensor.dtype.name], copy=False)
                declared, shape = tuple(tensor.shape), outputs[tensor.name].shape
                if len(shape) != len(declared) or any(a not in (-1, b) for a, b in zip(declared, shape, strict=True)):
                    raise ValueError(f"{kind_of(layer)} gives the shape {shape} where TensorRT declares {declared}")
        return outputs
