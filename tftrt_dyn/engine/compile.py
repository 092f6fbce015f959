"""Build and verify a graph's engines. A node that spoils one is found, and left in TensorFlow."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np
import tensorflow as tf

from tftrt_dyn.engine.built import Arrays, BuiltEngine
from tftrt_dyn.engine.exact import add_exact_shapes
from tftrt_dyn.engine.partition import Partition, Variant
from tftrt_dyn.engine.precision import PrecisionPlanner
from tftrt_dyn.engine.quantise import is_quantiser
from tftrt_dyn.engine.ranges import Inputs
from tftrt_dyn.engine.reduce import uses_tf32
from tftrt_dyn.engine.verify import Verifier
from tftrt_dyn.errors import BuildError, ConversionError, Fallback, NodeRefused
from tftrt_dyn.graph.ir import Graph, Node, Ref
from tftrt_dyn.graph.oracle import Run
from tftrt_dyn.graph.saved_model import summary
from tftrt_dyn.graph.segment import Segment, head_of
from tftrt_dyn.options import TOLERANCES, Options
from tftrt_dyn.runtime import cuda
from tftrt_dyn.runtime.gpu import Records
from tftrt_dyn.samples import made_up

_MOST_FAULTS = 16  # After this many, a failing segment stays in TensorFlow whole.
_MOST_SEEN_BYTES = 2 << 30


class _Disagrees(Exception):
    pass


class Compiler:
    def __init__(
        self,
        graph: Graph,
        inputs: Inputs,
        options: Options,
        observe: Callable[[Sequence[Ref]], AbstractContextManager[Run]],
        step: Callable[[str], None],
    ) -> None:
        """`observe` runs `graph` in TensorFlow, with the model's tables and variables."""
        self._graph, self._inputs, self._options, self._observe, self._step = graph, inputs, options, observe, step
        if options.precision == "int8" and not inputs.samples and not any(map(is_quantiser, graph.all_nodes())):
            raise ConversionError("precision='int8' calibrates on `samples`. Pass some real inputs for each signature.")
        step("Finding segments and shape ranges")
        self.partition = Partition(graph, inputs, options)

    def outline(self) -> list[BuiltEngine]:
        """The engines, unbuilt, with the precision that the graph alone suggests."""
        engines = []
        for segment in self.partition.segments:
            variants = self.partition.variants(segment)
            planner = PrecisionPlanner(segment, variants, self._options.precision, [])
            engines.append(BuiltEngine(segment, planner.variants()))
        return engines

    def build(self) -> list[BuiltEngine]:
        built: dict[tuple, BuiltEngine] = {}
        faults = 0
        while True:
            keys = [(*(n.name for n in each.members), *each.graph.outputs) for each in self.partition.segments]
            try:
                for number, (key, segment) in enumerate(zip(keys, self.partition.segments, strict=True), 1):
                    if key not in built:
                        self._step(f"Building engine {number} of {len(keys)} ({segment.size} nodes)")
                        built[key] = self._build(segment, self._seen(segment))
                return [built[key] for key in keys]
            except NodeRefused as refusal:
                names = [refusal.node] if refusal.node in segment.parent.nodes else [n.name for n in segment.members]
                self.partition.exclude(names, refusal.reason)
            except (BuildError, _Disagrees, Fallback) as failure:
                faults += 1
                self._step(f"Looking for the node at fault: {_reason(failure)}")
                at_fault = [self._node_at_fault(segment, failure)] if faults <= _MOST_FAULTS else segment.members
                self.partition.exclude([node.name for node in at_fault], _reason(failure))

    def _build(self, segment: Segment, seen: Sequence[Arrays], precision: str | None = None) -> BuiltEngine:
        variants = self.partition.variants(segment)
        feeds = _spread(seen) or _synthetic(BuiltEngine(segment, variants))
        planner = PrecisionPlanner(segment, variants, precision or self._options.precision, seen or feeds)
        verifier = Verifier(segment, feeds, seen) if self._options.verify else None
        if not verifier:
            engine = BuiltEngine(segment, planner.variants(), seen)
        else:
            tolerance, errors = self._tolerance(segment), []

            def measured(candidate: Sequence[Variant]) -> BuiltEngine | None:
                """The engine, if it is within the tolerance."""
                trial = BuiltEngine(segment, candidate, seen)
                trial.error = verifier.error(trial, tolerance)
                errors.append(trial.error or 0)
                return trial if (trial.error or 0) <= tolerance else None

            self._step(f"Verifying {segment.size} nodes against TensorFlow")
            found = planner.search(measured, self._step)
            if found is None:
                raise _Disagrees(
                    f"its engine differs from TensorFlow by {min(errors):.2g}, over the tolerance of {tolerance:g}"
                )
            engine = found
            engine.verified_on = None if engine.error is None else "gpu" if verifier.on_gpu else "reference executor"
            engine.notes += verifier.notes
        engine.notes += planner.notes
        if precision is None:  # Not while looking for a fault.
            engine = self._with_exact_shapes(engine, seen or feeds * bool(self._inputs.ranges), verifier)
        engine.build()
        if precision is None and engine.can_be_bucketed:
            engine = self._with_buckets(engine, verifier)
        engine.entry.tolerance = self._tolerance(segment)
        engine.entry.build_at_runtime = self._options.build_at_runtime
        engine.entry.max_runtime_plans = self._options.max_runtime_plans
        return engine

    def _with_exact_shapes(
        self, ranged: BuiltEngine, typical: Sequence[Arrays], verifier: Verifier | None
    ) -> BuiltEngine:
        """The engine with profiles for its typical shapes, if that builds and agrees. Otherwise as it is."""
        engine = ranged.unbuilt()
        if not add_exact_shapes(engine, typical):
            return ranged
        self._step("Building for the typical shapes")
        try:
            engine.build()
            if verifier and verifier.on_gpu:
                self._verify_again(engine, verifier, "at once")
        except (BuildError, _Disagrees, Fallback) as failure:
            ranged.notes.append(f"it has no profiles for the typical shapes: {_reason(failure)}")
            return ranged
        return engine

    def _with_buckets(self, plain: BuiltEngine, verifier: Verifier | None) -> BuiltEngine:
        """The engine with bucketed plans, if they build and agree. Otherwise as it is."""
        self._step("Building for new shapes")
        try:
            engine = plain.with_buckets()
            if verifier:
                self._verify_again(engine, verifier, "never")
        except (BuildError, NodeRefused, _Disagrees, Fallback) as failure:
            plain.notes.append(f"it has no bucketed plan, so each new shape waits for kernels: {_reason(failure)}")
            return plain
        return engine

    def _verify_again(self, engine: BuiltEngine, verifier: Verifier, records: Records) -> None:
        """Add to a verified engine's error that of the kernels which it has gained since."""
        if engine.error is not None:
            tolerance = self._tolerance(engine.segment)
            engine.error = max(engine.error, verifier.error(engine, tolerance, records) or 0)
            if engine.error > tolerance:
                raise _Disagrees(f"the results differ from TensorFlow's by {engine.error:.2g}")

    def _tolerance(self, segment: Segment) -> float:
        if self._options.tolerance is not None:
            return self._options.tolerance
        # A model that computes in 16 bits itself is no more exact in TensorFlow.
        types = {spec.dtype for node in segment.graph.all_nodes() for spec in node.outputs}
        own = [TOLERANCES[name] for name, dtype in {"fp16": tf.float16, "bf16": tf.bfloat16}.items() if dtype in types]
        # Nor is one whose products TensorFlow rounds to TF32, which has float16's digits, on this GPU.
        if cuda.device_count() and uses_tf32(segment.graph):
            own.append(TOLERANCES["fp16"])
        return max([TOLERANCES[self._options.precision], *own])

    def _seen(self, segment: Segment) -> list[Arrays]:
        """The segment's inputs when the model runs on the samples. Those inside a body cannot be observed."""
        samples = self._inputs.samples
        if all(ref.node in self._inputs.names for ref in segment.inputs):
            return [[sample[ref.node] for ref in segment.inputs] for sample in samples]
        seen: list[Arrays] = []
        if samples and segment.parent is self._graph:
            with self._observe(segment.inputs) as run:
                for number, sample in enumerate(samples, 1):
                    try:
                        seen.append(run(sample))
                    except tf.errors.OpError as error:
                        raise ConversionError(f"The model itself fails on sample {number}: {summary(error)}") from error
                    if sum(array.nbytes for feed in seen for array in feed) > _MOST_SEEN_BYTES:
                        break
        return seen

    def _node_at_fault(self, segment: Segment, failure: Exception) -> Node:
        """The last node of the shortest head of the segment that fails."""
        seen = self._seen(segment)

        def fails(count: int) -> bool:
            head = head_of(segment, count)
            if not head.graph.outputs:
                return False
            positions = [segment.inputs.index(ref) for ref in head.inputs]
            try:
                if isinstance(failure, BuildError):
                    variants = self.partition.variants(head)
                    BuiltEngine(head, PrecisionPlanner(head, variants, self._options.precision, []).variants()).build()
                else:
                    self._build(head, [[feed[at] for at in positions] for feed in seen], "fp32")
            except (BuildError, _Disagrees, Fallback):
                return True
            except NodeRefused:  # This head ends where no engine can, which says nothing of the fault.
                return False
            return False

        return segment.members[bisect.bisect_left(range(1, len(segment.members)), True, key=fails)]


def _reason(failure: Exception) -> str:
    if isinstance(failure, BuildError):
        return f"TensorRT does not build it: {failure}"
    return f"its engine does not run: {failure}" if isinstance(failure, Fallback) else str(failure)


def _spread(seen: Sequence[Arrays]) -> list[Arrays]:
    """A few feeds from the smallest to the largest. With oneDNN, TensorFlow is wrong on some empty ones."""
    ordered = sorted((feed for feed in seen if all(x.size for x in feed)), key=lambda feed: sum(x.size for x in feed))
    return [ordered[at] for at in sorted({(len(ordered) - 1) * step // 3 for step in range(4)})] if ordered else []


def _synthetic(engine: BuiltEngine) -> list[Arrays]:
    """Seeded inputs in each profile's preferred shapes."""
    rng = np.random.default_rng(0)
    feeds: list[Arrays] = []
    for plan in engine.entry.plans:
        for profile in plan.profiles:
            pairs = zip(engine.entry.input_dtypes, profile.shapes, strict=True)
            feed = [made_up(np.dtype(dtype), allowed.opt, rng) for dtype, allowed in pairs]
            for index, values in zip(plan.shape_inputs, profile.values, strict=True):
                feed[index] = np.array(values.opt, feed[index].dtype).reshape(feed[index].shape)
            feeds.append(feed)
    return feeds
