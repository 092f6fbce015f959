"""The one comparison that every converter test uses, for built-in and outside converters alike."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_dyn.engine.built import BuiltEngine
from tftrt_dyn.engine.partition import Partition
from tftrt_dyn.engine.ranges import Inputs
from tftrt_dyn.engine.reduce import uses_tf32
from tftrt_dyn.errors import Fallback
from tftrt_dyn.graph.ir import Graph
from tftrt_dyn.graph.parse import library_of, parse_function
from tftrt_dyn.graph.simplify import simplify
from tftrt_dyn.network.dataflow import inputs_of, kind_of
from tftrt_dyn.options import Options
from tftrt_dyn.runtime import cuda
from tftrt_dyn.runtime.extra import close
from tftrt_dyn.runtime.router import Executor
from tftrt_dyn.testing.executor import ReferenceExecutor

_GPU = "the GPU"


@dataclass
class Checked:
    """What a passing check converted. `engine` is None after an expected refusal."""

    graph: Graph
    engine: BuiltEngine | None = None

    def layers(self, kind: str) -> list[Any]:
        """The first network's live layers of one TensorRT LayerType, such as "SLICE"."""
        assert self.engine
        reference = ReferenceExecutor(self.engine.entry, self.engine.assemblies[0]).reference
        return [layer for layer in reference.layers if kind_of(layer) == kind]

    def takes_shape_tensor(self, kind: str) -> bool:
        """Whether a RESIZE, SLICE or SHUFFLE layer gets dims from a tensor, and not as static numbers."""
        assert self.layers(kind), f"the network has no {kind} layer"
        return any(any(inputs_of(layer)[1:4]) for layer in self.layers(kind))


def check_converter(
    function: Callable[..., Any],
    feeds: Sequence[Any],
    mode: str = "dynamic_shape",
    *,
    shapes: Sequence[Sequence[int | None] | None] | None = None,
    refused: str | None = None,
    falls_back: Sequence[Any] = (),
    rtol: float = 1e-4,
    atol: float = 1e-5,
    oracle: Callable[..., Any] | None = None,
) -> Checked:
    """Assert that `function` becomes one engine, with nothing left in TensorFlow, that gives TensorFlow's answers.

    A feed is a tuple of arrays, or one array. A dim is unknown if the feeds differ in it, unless `shapes` says.
    With `refused`, a regular expression, assert that some node stays in TensorFlow for a reason that matches.
    `falls_back` holds feeds that the engine must hand to TensorFlow. `oracle` stands in for `function` where
    TensorFlow has no CPU kernel for it. Plans are always built; they run if there is a GPU.
    """
    samples = [_arrays(feed) for feed in feeds]
    others = [_arrays(feed) for feed in falls_back]
    columns = list(zip(*samples, *others, strict=True))
    shapes = shapes or [_common_shape(column) for column in columns]
    specs = [tf.TensorSpec(shape, column[0].dtype) for shape, column in zip(shapes, columns, strict=True)]
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    graph = _graph_of(traced)
    names = graph.inputs[: len(specs)]
    inputs = Inputs({name: name for name in names}, [dict(zip(names, sample, strict=True)) for sample in samples])
    # A small limit, so that implicit_batch mode also runs in chunks.
    options = Options(mode=mode, min_segment_size=1, max_batch_size=2 if mode == "implicit_batch" else None)
    partition = Partition(graph, inputs, options)

    left = [f"{node.op} {node.name}: {partition.native[node.name]}" for node in graph if node.name in partition.native]
    if refused is not None:
        assert any(re.search(refused, line) for line in left), f"expected the refusal {refused!r}, got {left}"
        return Checked(graph)
    assert not left, f"left in TensorFlow: {left}"
    assert len(partition.segments) == 1, "nothing was left to convert: the function is constant or an identity"
    [segment] = partition.segments
    engine = BuiltEngine(segment, partition.variants(segment))
    rounds = uses_tf32(segment.graph)
    engine.build()

    def answer(executors: Sequence[Executor], sample: Sequence[np.ndarray]) -> list[Any]:
        given = dict(zip(names, sample, strict=True))
        results = engine.run(executors, [given[ref.node] for ref in segment.inputs])
        by_ref = dict(zip(segment.graph.outputs, results, strict=True))
        return [by_ref[ref] if ref in by_ref else given.get(ref.node, graph.value(ref)) for ref in graph.outputs]

    with tf.device("/CPU:0"):
        wanted = [tf.nest.flatten((oracle or traced)(*map(tf.constant, sample))) for sample in samples]
    for place, executors in _executors(engine):
        for sample, expected in zip(samples, wanted, strict=True):
            for index, (got, want) in enumerate(zip(answer(executors, sample), expected, strict=True)):
                label = f"output {index} on {place}, for input shapes {[array.shape for array in sample]}"
                want = np.asarray(want)
                assert_same(got, want, rtol, atol + _tf32_error(want) * (rounds and place.startswith(_GPU)), label)
        for sample in others:
            try:
                answer(executors, sample)
            except Fallback:
                continue
            raise AssertionError(f"on {place} the engine answered {sample}, which it must leave to TensorFlow")
    return Checked(graph, engine)


def assert_same(got: np.ndarray, want: np.ndarray, rtol: float, atol: float, label: str = "") -> None:
    """Equal shapes and types; close floats, and equal everything else."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype), (
        f"{label}: {got.dtype}{got.shape} for {want.dtype}{want.shape}"
    )
    if want.dtype.kind in "iubO":
        np.testing.assert_array_equal(got, want, label)
    else:
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol, err_msg=label)


def _tf32_error(want: np.ndarray) -> float:
    """What rounding the operands of convolutions and matrix products to TF32 may cost."""
    return 3e-3 * float(np.abs(want[np.isfinite(want)]).max(initial=0)) if want.dtype == np.float32 else 0.0


def _executors(engine: BuiltEngine) -> Iterator[tuple[str, Sequence[Executor]]]:
    versions = {"": engine} | ({", bucketed": engine.with_buckets()} if engine.can_be_bucketed else {})
    for name, version in versions.items():
        yield f"the reference executor{name}", version.reference_executors()
        if cuda.device_count():
            executors = version.gpu_executors()
            yield _GPU + name, executors
            for executor in executors:
                close(executor)


def _graph_of(traced: Any) -> Graph:
    graph_def = traced.graph.as_graph_def(add_shapes=True)
    shapes = {node.name: node.attr["_output_shapes"] for node in graph_def.node}
    function = copy.deepcopy(traced.function_def)
    for node in function.node_def:  # As in a SavedModel.
        node.attr["_output_shapes"].CopyFrom(shapes[node.name])
    graph = parse_function(function, library_of(graph_def))
    variables = {id(variable.handle): variable for variable in traced.variables}
    captured = [variables.get(id(tensor), tensor).numpy() for tensor in traced.captured_inputs]
    return simplify(
        graph, dict(zip(graph.inputs[len(graph.inputs) - len(captured) :], map(np.asarray, captured), strict=True))
    )


def _arrays(feed: Any) -> list[np.ndarray]:
    return [np.asarray(array) for array in (feed if isinstance(feed, tuple) else (feed,))]


def _common_shape(arrays: Sequence[np.ndarray]) -> list[int | None]:
    return [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(x.shape for x in arrays), strict=True)]
