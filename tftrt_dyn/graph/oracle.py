"""Run a graph in TensorFlow, to learn what it should give."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_dyn.graph.emit import Emitter
from tftrt_dyn.graph.ir import Graph, Ref, placeholder
from tftrt_dyn.graph.saved_model import SavedModel, cpu_session

Run = Callable[[Mapping[str, np.ndarray]], list[np.ndarray]]
_LARGEST_EMBEDDED_CONSTANT = 1 << 16


@contextlib.contextmanager
def oracle(
    graph: Graph, fetches: Sequence[Ref], model: SavedModel | None = None, captures: Mapping[str, Ref] | None = None
) -> Iterator[Run]:
    """A function from Placeholders' values to `fetches`. Inputs in `captures` come from the loaded `model`.

    It runs on the CPU, whose float32 is exact. TensorFlow's errors pass through.
    """
    graph = graph.copy()
    graph.outputs = list(fetches)
    graph.prune()
    read = {name for node in graph for name in node.dependencies} | {ref.node for ref in fetches}
    shared = {name: ref for name, ref in (captures or {}).items() if name in read}
    weights = {n.name: n.value for n in graph if n.value is not None and n.value.size > _LARGEST_EMBEDDED_CONSTANT}
    with model.session() if model and shared else cpu_session(tf.Graph()) as session, session.graph.as_default():
        tensors: dict[str, Any] = {name: session.graph.get_tensor_by_name(str(ref)) for name, ref in shared.items()}
        for name in (*graph.inputs, *weights):
            spec = graph.spec(Ref(name))
            graph.add(placeholder(name, spec))
            tensors.setdefault(name, tf.compat.v1.placeholder(spec.dtype, spec.shape))
        emitter = Emitter()
        stand_ins = {name: Ref(f"input{index}") for index, name in enumerate(tensors)}
        graph_def = tf.compat.v1.GraphDef(node=emitter.top_level(graph, "node/", stand_ins), library=emitter.library)
        graph_def.versions.producer = tf.version.GRAPH_DEF_VERSION
        for name, ref in stand_ins.items():
            dtype = tensors[name].dtype.as_datatype_enum
            graph_def.node.add(name=ref.node, op="Placeholder").attr["dtype"].type = dtype
        wanted = [str(stand_ins.get(ref.node, Ref("node/" + ref.node, ref.port))) for ref in fetches]
        mapped = {str(ref): tensors[name] for name, ref in stand_ins.items()}
        effects = ["node/" + name for name in graph.effects if name not in tensors]
        results = tf.graph_util.import_graph_def(graph_def, mapped, [*wanted, *effects], name="tftrt_dyn_oracle")

        def run(feed: Mapping[str, np.ndarray]) -> list[np.ndarray]:
            values = session.run(results, {tensors[name]: value for name, value in {**weights, **feed}.items()})
            return [np.asarray(value) for value in values[: len(fetches)]]

        yield run
