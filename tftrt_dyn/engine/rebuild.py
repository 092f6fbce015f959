"""Build a plan for a loaded model, from its stored segment, and check it as a conversion would."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

import tftrt_dyn
from tftrt_dyn.engine import backend
from tftrt_dyn.engine.built import BuiltEngine
from tftrt_dyn.engine.manifest import Asset, Plan, Profile
from tftrt_dyn.engine.partition import Variant
from tftrt_dyn.engine.ranges import LARGEST_TENSOR, Corners, Point
from tftrt_dyn.engine.survey import Fact, Survey
from tftrt_dyn.engine.verify import Verifier
from tftrt_dyn.errors import BuildError, Fallback
from tftrt_dyn.graph.ir import Graph, Ref, Spec
from tftrt_dyn.graph.segment import Segment
from tftrt_dyn.graph.stored import read_segment
from tftrt_dyn.runtime import cuda, disk_cache
from tftrt_dyn.runtime.gpu import GpuExecutor
from tftrt_dyn.runtime.router import Executor
from tftrt_dyn.runtime.settings import Order
from tftrt_dyn.testing.executor import ReferenceExecutor


def rebuild(order: Order) -> list[tuple[Plan, Callable[[], Executor]]]:
    """The runtime's `settings.build`."""
    library = backend.get(order.entry.backend)
    with cuda.OnDevice(order.device) if cuda.device_count() else contextlib.nullcontext():
        engine = _assemble(order)
        here = {"backend": library.name, "backend_version": library.version, "target": library.target(order.device)}
        engine.entry = replace(engine.entry, **here)  # type: ignore[arg-type]
        keys = [f"{tftrt_dyn.__version__} {order.entry.checksum} {here} {plan}" for plan in engine.entry.plans]
        is_cached = all(cached := list(map(disk_cache.read, keys)))
        if is_cached:
            engine.plans = list(cached)
            for plan, saved in zip(engine.entry.plans, cached, strict=True):
                plan.asset = Asset.of(saved, "plan")
        engine.build()
        _verify(engine, order)
    for key, built in () if is_cached else zip(keys, engine.plans, strict=True):
        disk_cache.write(key, built)
    # The model's own entry says which inputs the op keeps on the host. With no samples, no call waits for a recording.
    entry = replace(order.entry, sample_shapes=[], **here)  # type: ignore[arg-type]
    return [
        (
            plan,
            functools.partial(ReferenceExecutor, entry, assembly)
            if order.as_reference
            else functools.partial(GpuExecutor, entry, plan, contents, order.device),
        )
        for plan, assembly, contents in zip(engine.entry.plans, engine.assemblies, engine.plans, strict=True)
    ]


def _assemble(order: Order) -> BuiltEngine:
    try:
        graph, wanted = read_segment(order.entry, order.folder), order.wanted
    except Fallback as damage:
        raise BuildError(str(damage)) from None
    inputs = Graph({name: graph.nodes[name] for name in graph.inputs}, graph.inputs)

    def survey(of: Graph, profile: Profile, corner: str) -> Survey:
        values = dict(zip(wanted.shape_inputs, profile.values, strict=True))
        facts = []
        for index, (spec, allowed) in enumerate(zip(graph.input_specs, profile.shapes, strict=True)):
            shape, dtype = getattr(allowed, corner), spec.dtype.as_numpy_dtype
            held = np.array(getattr(values[index], corner), dtype).reshape(shape) if index in values else None
            facts.append(Fact(Spec(spec.dtype, shape), held))
        return Survey(of, facts, {}, "dynamic_shape", 1)

    # The ranges of the model's own plans were probed when it was converted.
    if not wanted.asset and survey(graph, wanted.profiles[0], "max").largest_tensor > LARGEST_TENSOR:
        raise BuildError(f"a tensor would have over {LARGEST_TENSOR} elements")
    corners = [
        Corners(*(Point({}, {}, 1, survey(inputs, profile, corner)) for corner in Corners._fields))
        for profile in wanted.profiles
    ]
    members = [node for node in graph if node.name not in inputs.nodes]
    engine = BuiltEngine(
        Segment(graph, graph, list(map(Ref, graph.inputs)), members), [Variant(wanted.recipe, corners)]
    )
    if not set(engine.entry.shape_inputs) <= set(wanted.shape_inputs):
        raise BuildError("it would read other inputs on the host than the model's own plans do")
    return engine


def _verify(engine: BuiltEngine, order: Order) -> None:
    """Kernels are compiled for the GPU at hand, so a cached plan is checked too."""
    inputs = list(order.inputs)
    if engine.variants[0].recipe.per_example:  # One chunk, which the plan takes however batches are split.
        pairs = zip(inputs, engine.entry.plans[-1].profiles[0].shapes, strict=True)
        inputs = [array[: allowed.max[0]] if array.ndim else array for array, allowed in pairs]
    verifier, tolerance = Verifier(engine.segment, [inputs], []), order.entry.tolerance
    error = verifier.error(engine, tolerance)
    if error is None or not (verifier.on_gpu or order.as_reference):
        raise Fallback("unverified", "; ".join(verifier.notes) or "it leaves the call that it is checked on unanswered")
    if error > tolerance:
        raise BuildError(f"it differs from TensorFlow by {error:.2g}, over the tolerance of {tolerance:g}")
