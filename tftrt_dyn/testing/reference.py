"""Evaluate a real TensorRT network definition with numpy, layer by layer. It never sees the TensorFlow graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from tftrt_dyn.engine.backend import NUMPY_DTYPES
from tftrt_dyn.network import Network, dtypes
from tftrt_dyn.testing.layers import LAYERS


def inputs_of(layer: Any) -> list[str | None]:
    tensors = (layer.get_input(index) for index in range(layer.num_inputs))
    return [tensor and tensor.name for tensor in tensors]


class Reference:
    """Raises ValueError for inputs that TensorRT would reject."""

    def __init__(self, net: Network) -> None:
        self._net = net
        definition = net.definition
        self._outputs = [definition.get_output(index).name for index in range(definition.num_outputs)]
        self._producers: dict[str, Any] = {}
        for index in range(definition.num_layers):
            layer = definition.get_layer(index)
            if self.kind(layer) in LAYERS:
                layer.__class__ = getattr(net.trt, LAYERS[self.kind(layer)].interface)
            self._producers |= {layer.get_output(port).name: layer for port in range(layer.num_outputs)}
        self.layers = self._needed(self._outputs)

    def kind(self, layer: Any) -> str:
        """The layer's type. Activation and pooling layers hide it behind a `type` of their own."""
        return self._net.trt.ILayer.type.fget(layer).name

    def _needed(self, tensors: list[str]) -> list[Any]:
        """The layers behind `tensors`, each after those that it reads."""
        order, seen = [], set()
        stack = [(self._producers[name], False) for name in tensors]
        while stack:
            layer, ready = stack.pop()
            if ready:
                order.append(layer)
            elif layer.name not in seen:
                seen.add(layer.name)
                stack.append((layer, True))
                stack += [(self._producers[name], False) for name in inputs_of(layer) if name in self._producers]
        return order

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        values = dict(inputs)
        readers = Counter(name for layer in self.layers for name in inputs_of(layer))
        for layer in self.layers:
            names = inputs_of(layer)
            values |= self._evaluate(layer, [None if name is None else values[name] for name in names])
            readers.subtract(names)
            for name in {name for name in names if name and not readers[name]} - set(self._outputs):
                del values[name]
        return {name: values[name] for name in self._outputs}

    def _evaluate(self, layer: Any, inputs: list[np.ndarray | None]) -> dict[str, np.ndarray]:
        with np.errstate(all="ignore"):
            if self.kind(layer) == "CONSTANT":
                results: Any = self._net.weights[layer.name]
            else:
                # Layers compute in float32 and round their results, as TensorRT's kernels do.
                wide = [x.astype(np.float32) if x is not None and x.dtype in dtypes.FLOATS[1:] else x for x in inputs]
                results = LAYERS[self.kind(layer)].evaluate(layer, *wide)
            outputs = {}
            for port, result in enumerate(results if isinstance(results, tuple) else (results,)):
                tensor = layer.get_output(port)
                outputs[tensor.name] = np.asarray(result).astype(NUMPY_DTYPES[tensor.dtype.name], copy=False)
                declared, shape = tuple(tensor.shape), outputs[tensor.name].shape
                if len(shape) != len(declared) or any(a not in (-1, b) for a, b in zip(declared, shape, strict=True)):
                    raise ValueError(f"{self.kind(layer)} gives the shape {shape} where TensorRT declares {declared}")
        return outputs
