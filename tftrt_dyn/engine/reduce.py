"""Which nodes can run in a 16-bit float."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tftrt_dyn.engine.decisions import decides
from tftrt_dyn.engine.magnitudes import Magnitudes
from tftrt_dyn.graph.ir import Graph, Node, Ref
from tftrt_dyn.network.registry import Precision, converters

_HEADROOM = 4  # Real inputs may be this much larger than the samples.
_LARGEST = {"float16": 65504 / _HEADROOM, "bfloat16": np.inf}
_SMALLEST = {"float16": 2**-14 * _HEADROOM, "bfloat16": 0}  # Below this, a tensor's largest values lose digits.
_MASK = 1e4  # Adding a constant this large leaves no digit of a score in 16 bits.
_BOUNDED = ("Softmax", "Sigmoid", "Tanh", "Relu6")
_EPILOGUES = ("BiasAdd", "Relu", "Relu6", "MaxPool", "Shape", "ShapeN", "Size")  # They cost no accuracy, or no time.
_COORDINATE_INPUTS = {"CropAndResize": (1,)}


def precision_of(node: Node) -> Precision:
    is_float = any(spec.dtype == tf.float32 for spec in node.outputs) or node.op in _EPILOGUES
    return converters()[node.op].precision if is_float and node.op in converters() else Precision.FULL


def is_heavy(node: Node) -> bool:
    return precision_of(node) is Precision.HEAVY


def uses_tf32(graph: Graph) -> bool:
    has_products = any(map(is_heavy, graph.all_nodes()))
    return has_products and tf.config.experimental.tensor_float_32_execution_enabled()


def choose_reduced(graph: Graph, magnitudes: Magnitudes, dtype: str) -> list[str]:
    """Heavy nodes whose values fit, and the safe nodes between them, in the graph's order."""
    feeds_heavy: set[str] = set()
    exact: set[str] = set()  # What computes coordinates or a choice's inputs, after the last heavy node.
    for node in reversed(graph.nodes.values()):
        if is_heavy(node) or node.name in feeds_heavy:
            feeds_heavy |= {ref.node for ref in node.inputs}
        if not is_heavy(node) and node.op not in _EPILOGUES and (node.name in exact or decides(node)):
            exact |= {node.inputs[at].node for at in _COORDINATE_INPUTS.get(node.op, range(len(node.inputs)))}

    reduced: dict[str, None] = {}
    huge: set[str] = set()  # Nodes that carry a mask, whether or not the samples showed it.
    for node in graph:
        if node.value is not None:
            huge |= {node.name} if node.outputs[0].dtype == tf.float32 and _largest(node.value) >= _MASK else set()
            continue
        masked = any(ref.node in huge for ref in node.inputs)
        if masked and node.op not in _BOUNDED and not is_heavy(node):
            huge |= {node.name} if any(spec.dtype == tf.float32 for spec in node.outputs) else set()
        if is_heavy(node):
            wanted = True
        else:
            between = node.name in feeds_heavy and node.name not in exact
            follows = precision_of(node) is Precision.FOLLOWS and any(ref.node in reduced for ref in node.inputs)
            wanted = follows and not masked and (between or node.op in _EPILOGUES)
        if wanted and all(_fits(graph, ref, magnitudes, dtype) for ref in (*node.inputs, *node.refs)):
            reduced[node.name] = None
        for body in node.bodies:
            reduced |= dict.fromkeys(choose_reduced(body, magnitudes, dtype))
    return list(reduced)


def _largest(array: np.ndarray) -> float:
    return float(max(array.max(initial=0), -array.min(initial=0)))


def _fits(graph: Graph, ref: Ref, magnitudes: Magnitudes, dtype: str) -> bool:
    if graph.spec(ref).dtype != tf.float32:
        return True
    value = graph.value(ref)
    largest = magnitudes.of(ref) if value is None else _largest(value)
    # A tiny bias is harmless beside the tensor that it is added to; a tiny scalar is a scale or an epsilon.
    may_be_tiny = largest == 0 or (value is not None and value.size > 1 and sum(size > 1 for size in value.shape) < 2)
    return largest <= _LARGEST[dtype] and (may_be_tiny or largest >= _SMALLEST[dtype])
